#include "common/base/error.h"

#include <errno.h>

GQuark torpor_error_quark(void)
{
    return g_quark_from_static_string("torpor-error");
}

void error_set(GError **error, ErrorCode code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(TORPOR_ERROR, code, format, args));
    va_end(args);
}

void error_set_errno(GError **error, const char *format, ...)
{
    int number = errno;
    va_list args;
    va_start(args, format);
    g_autofree char *doing = g_strdup_vprintf(format, args);
    va_end(args);

    ErrorCode code = ERR_INTERNAL;
    if (number == ENOENT)
        code = ERR_NOT_FOUND;
    else if (number == ENOSPC || number == EDQUOT || number == ENOMEM || number == EMFILE)
        code = ERR_EXHAUSTED;
    error_set(error, code, "%s: %s", doing, g_strerror(number));
}

void error_recode(GError **error, ErrorCode code)
{
    if (error && *error) {
        (*error)->domain = TORPOR_ERROR;
        (*error)->code = code;
    }
}

ErrorCode error_code(const GError *error)
{
    return error->domain == TORPOR_ERROR ? (ErrorCode)error->code : ERR_INTERNAL;
}

gboolean error_is(const GError *error, ErrorCode code)
{
    return error && error_code(error) == code;
}

gboolean error_is_transient(const GError *error)
{
    return error_is(error, ERR_UNAVAILABLE) || error_is(error, ERR_TIMEOUT);
}
