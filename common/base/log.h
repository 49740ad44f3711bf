/* A daemon's log: one line on stderr for each entry, with the time and a level. */
#pragma once
#include <glib.h>

void log_write(const char *level, const char *format, ...) G_GNUC_PRINTF(2, 3);
#define log_info(...) log_write("info", __VA_ARGS__)
#define log_warning(...) log_write("warning", __VA_ARGS__)
#define log_error(...) log_write("error", __VA_ARGS__)
