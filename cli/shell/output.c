#include "cli/shell/output.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/shell/terminal.h"
#include "common/base/text.h"

#define PROGRESS_TICK_MS 250
#define CLEAR_LINE "\r\033[K"

/* The progress line is global, since a process has one terminal. */
static struct {
    char *text;
    int64_t since_us;
    gboolean ticking, shown;
} progress;

static void tick(void *unused)
{
    while (coro_sleep(PROGRESS_TICK_MS) && progress.text) {
        fprintf(stderr, CLEAR_LINE "%s (%.0f s)", progress.text,
                (double)(g_get_monotonic_time() - progress.since_us) / G_USEC_PER_SEC);
        progress.shown = TRUE;
    }
    progress.ticking = FALSE;
}

G_GNUC_PRINTF(1, 0)
static void progress_set(const char *format, va_list args)
{
    if (!isatty(STDERR_FILENO))
        return;
    g_autofree char *text = g_strdup_vprintf(format, args);
    if (!progress.text)
        progress.since_us = g_get_monotonic_time();
    g_free(progress.text);
    progress.text = text_excerpt(text);
    if (!progress.ticking)
        coro_spawn(tick, NULL);
    progress.ticking = TRUE;
}

void progress_begin(const char *format, ...)
{
    progress_end();
    va_list args;
    va_start(args, format);
    progress_set(format, args);
    va_end(args);
}

void progress_update(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    progress_set(format, args);
    va_end(args);
}

void progress_end(void)
{
    if (progress.shown)
        fputs(CLEAR_LINE, stderr);
    progress.shown = FALSE;
    g_clear_pointer(&progress.text, g_free);
}

void output_notice(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *line = text_printable(text, strlen(text));
    progress_end();
    terminal_restore();
    fprintf(stderr, "torpor: %s\n", line);
}

void output_report(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && (line[1] || **line); line++)
        output_notice("%s%s", line == lines ? "" : "  | ", *line);
}

void output_bytes(int fd, const void *data, size_t size)
{
    progress_end();
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count >= 0) {
            done += count;
            /* Another program that shares the descriptor has made it non-blocking. */
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
        } else if (errno != EINTR) {
            output_notice("write the output: %s", g_strerror(errno));
            loop_exit(EXIT_FAILURE);
        }
    }
}

static void print(const GString *text)
{
    output_bytes(STDOUT_FILENO, text->str, text->len);
}

void output_payload(Binary payload)
{
    g_autoptr(GString) text = g_string_new(NULL);
    gboolean is_terminal = isatty(STDOUT_FILENO);
    for (size_t at = 0; at < payload.len;) {
        const uint8_t *start = payload.data + at, *newline = memchr(start, '\n', payload.len - at);
        size_t length = newline ? (size_t)(newline - start) : payload.len - at;
        g_autofree char *safe = is_terminal ? text_printable(start, length) : NULL;
        g_string_append_len(text, safe ? safe : (const char *)start, safe ? -1 : (gssize)length);
        g_string_append(text, newline ? "\n" : "");
        at += length + 1;
    }
    print(g_string_append_c(text, '\n'));
}

void output_result(const Cli *cli, json_t *object, const char *text)
{
    /* On a terminal, everything above ASCII is escaped, because some terminals act on the control
     * characters in that range. */
    size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(15) | (isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0);
    g_autofree char *json = cli->json ? json_dumps(object, flags) : NULL;
    json_decref(object);
    g_autoptr(GString) line = g_string_new(json ? json : text);
    if (json || text)
        print(g_string_append_c(line, '\n'));
}

static void append_value(GString *out, json_t *value)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *part = NULL;
    if (json_is_boolean(value))
        g_string_append(out, json_is_true(value) ? "yes" : "");
    else if (json_is_string(value))
        g_string_append(out, json_string_value(value));
    else if (json_is_number(value))
        g_string_append_printf(out, "%.16g", json_number_value(value));
    json_object_foreach (value, key, part) {
        g_string_append_printf(out, "%s%s=", index++ ? "," : "", key);
        append_value(out, part);
    }
    json_array_foreach (value, index, part) {
        g_string_append(out, index ? " " : "");
        append_value(out, part);
    }
}

static char *cell_of(const char *key, json_t *value)
{
    if (g_str_has_suffix(key, "_bytes") && value)
        return g_format_size_full(json_integer_value(value), G_FORMAT_SIZE_IEC_UNITS);
    g_autoptr(GString) text = g_string_new(NULL);
    append_value(text, value);
    return text->len ? text_printable(text->str, text->len) : g_strdup("-");
}

void output_fields(const Cli *cli, json_t *object)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value) {
        g_autofree char *cell = cell_of(key, value);
        g_string_append_printf(text, "%s%-16s%s", text->len ? "\n" : "", key, cell);
    }
    output_result(cli, object, text->str);
}

struct Table {
    const Cli *cli;
    GStrv keys;
    GPtrArray *cells; /* Row after row, starting with the heading. */
};

Table *table_new(const Cli *cli, const char *columns)
{
    Table *table = g_new(Table, 1);
    *table = (Table){ .cli = cli,
                      .keys = g_strsplit(columns, " ", -1),
                      .cells = g_ptr_array_new_with_free_func(g_free) };
    for (char **key = table->keys; *key; key++)
        g_ptr_array_add(
            table->cells,
            g_ascii_strup(
                *key, (gssize)(strlen(*key) - (g_str_has_suffix(*key, "_bytes") ? strlen("_bytes") : 0))));
    return table;
}

void table_add(Table *table, json_t *object)
{
    for (char **key = table->keys; *key && !table->cli->json; key++)
        g_ptr_array_add(table->cells, cell_of(*key, json_object_get(object, *key)));
    output_result(table->cli, object, NULL);
}

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        width += g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
    }
    return width;
}

void table_format(const Table *table, GString *text)
{
    guint columns = g_strv_length(table->keys);
    g_autofree size_t *widths = g_new0(size_t, columns);
    for (guint i = 0; i < table->cells->len; i++)
        widths[i % columns] = MAX(widths[i % columns], width_of(table->cells->pdata[i]));
    for (guint i = 0; i < table->cells->len && !table->cli->json; i++) {
        const char *cell = table->cells->pdata[i];
        if (i % columns == columns - 1)
            g_string_append_printf(text, "%s\n", cell);
        else
            g_string_append_printf(text, "%s%*s", cell, (int)(widths[i % columns] - width_of(cell) + 2), "");
    }
}

gboolean table_print(Table *table)
{
    g_autoptr(GString) text = g_string_new(NULL);
    table_format(table, text);
    print(text);
    return TRUE;
}

void table_free(Table *table)
{
    g_strfreev(table->keys);
    g_ptr_array_unref(table->cells);
    g_free(table);
}

json_t *json_time(int64_t time_us)
{
    g_autofree char *text = time_format(time_us);
    return json_string(text);
}

json_t *json_texts(char *const *texts, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_string(texts[i]));
    return list;
}
