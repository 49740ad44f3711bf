/* A daemon's log: a line of JSON on stderr for each entry. */
#pragma once
#include <glib.h>

/* `key` and `value` add one more field to the entry. They may be NULL. */
void log_write(const char *level, const char *key, const char *value, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
#define log_info(...) log_write("info", NULL, NULL, __VA_ARGS__)
#define log_warning(...) log_write("warning", NULL, NULL, __VA_ARGS__)
#define log_error(...) log_write("error", NULL, NULL, __VA_ARGS__)
/* As in log_runner(warning, name, "snapshot: %s", cause). */
#define log_runner(level, name, ...) log_write(#level, "runner", name, __VA_ARGS__)
#define log_node(level, name, ...) log_write(#level, "node", name, __VA_ARGS__)
