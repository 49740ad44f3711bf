#include "common/base/log.h"

#include <stdio.h>

#include "common/base/json.h"
#include "common/base/text.h"

void log_write(const char *level, const char *key, const char *value, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *printable = text_printable(message, strlen(message));
    g_autofree char *time = time_format(g_get_real_time());
    json_t *entry = json_pack("{ss ss ss*}", "time", time, "level", level, "program", g_get_prgname());
    if (key)
        json_object_set_new(entry, key, json_string(value));
    json_object_set_new(entry, "msg", json_string(printable));
    g_autoptr(GString) line = g_string_new(NULL);
    json_append_line(line, entry);
    fputs(line->str, stderr);
}
