#include "common/base/log.h"

#include <stdio.h>

#include "common/base/text.h"

void log_write(const char *level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *line = text_printable(message, strlen(message));
    g_autofree char *time = time_format(g_get_real_time());
    fprintf(stderr, "%s %s %s\n", time, level, line);
}
