/* What the CLI prints. A result is a JSON object, which --json prints whole and a table in part. Nothing that
 * a user or a runner wrote reaches a terminal as a control character. */
#pragma once
#include "cli/shell/command.h"
#include "common/base/json.h"

/* Any failure to write ends the program. */
void output_bytes(int fd, const void *data, size_t size);
/* These take the object. Without --json, the first prints `text` instead, unless that is NULL. */
void output_result(const Cli *cli, json_t *object, const char *text);
void output_fields(const Cli *cli, json_t *object);
/* The exact bytes and a newline, but made safe if stdout is a terminal. */
void output_payload(Binary payload);
/* One line on stderr. */
void output_notice(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* The same for a text whose further lines are what a program has printed. */
void output_report(const char *text);

typedef struct Table Table;
/* `columns` is keys, with spaces between them. */
Table *table_new(const Cli *cli, const char *columns);
/* Takes the object. */
void table_add(Table *table, json_t *object);
/* Appends its lines. */
void table_format(const Table *table, GString *text);
/* Returns TRUE. */
gboolean table_print(Table *table);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* Shows a line with the elapsed time until progress_end(), or any output, if stderr is a terminal. */
void progress_begin(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Changes the line, and leaves the time. */
void progress_update(const char *format, ...) G_GNUC_PRINTF(1, 2);
void progress_end(void);

json_t *json_time(int64_t time_us);
json_t *json_texts(char *const *texts, size_t count);
