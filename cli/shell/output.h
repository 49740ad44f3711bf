/* The CLI's output. A result is a JSON object: --json prints all of it, and a table prints some of its
 * keys. Nothing that a user or a runner wrote reaches a terminal as a control character. */
#pragma once
#include "cli/shell/command.h"
#include "common/base/json.h"

/* Any failure to write ends the program. */
void output_bytes(int fd, const void *data, size_t size);
/* With --json, prints the object. Otherwise it prints `text`, unless that is NULL. Takes ownership of the
 * object. */
void output_result(const Cli *cli, json_t *object, const char *text);
/* Prints an object with one field on each line, or as JSON with --json. Takes ownership of the object. */
void output_fields(const Cli *cli, json_t *object);
/* Prints the exact bytes and a newline. If stdout is a terminal, control characters are escaped. */
void output_payload(Binary payload);
/* Prints one line on stderr. */
void output_notice(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Like output_notice(), for a message whose further lines quote a program's output. */
void output_report(const char *text);

typedef struct Table Table;
/* `columns` holds the keys to show, separated by spaces. */
Table *table_new(const Cli *cli, const char *columns);
/* Adds a row, and takes ownership of the object. */
void table_add(Table *table, json_t *object);
/* Appends the table's lines to `text`. */
void table_format(const Table *table, GString *text);
/* Prints the table. Always returns TRUE, so that a command can return the result. */
gboolean table_print(Table *table);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* If stderr is a terminal, shows a line with the elapsed time until progress_end() or the next output. */
void progress_begin(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Changes the text of the line, without resetting its time. */
void progress_update(const char *format, ...) G_GNUC_PRINTF(1, 2);
void progress_end(void);

json_t *json_time(int64_t time_us);
json_t *json_texts(char *const *texts, size_t count);
