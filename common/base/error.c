#include "common/base/error.h"

#include <errno.h>

/* GLib allocates this beside each error of our domain, zeroed, and has it copied with the error. */
typedef struct {
    char reason[LIMIT_ERROR_REASON_BYTES + 1];
} TorporErrorPrivate;

static void torpor_error_private_init(TorporErrorPrivate *details)
{
}

static void torpor_error_private_copy(const TorporErrorPrivate *from, TorporErrorPrivate *to)
{
    *to = *from;
}

static void torpor_error_private_clear(TorporErrorPrivate *details)
{
}

G_DEFINE_EXTENDED_ERROR(TorporError, torpor_error)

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
    if (!error || !*error)
        return;
    if ((*error)->domain != TORPOR_ERROR) { /* An error of another library has no room for a reason. */
        g_autoptr(GError) foreign = *error;
        *error = g_error_new_literal(TORPOR_ERROR, code, foreign->message);
    }
    (*error)->code = code;
}

void error_set_reason(GError **error, const char *reason)
{
    size_t length = reason ? strspn(reason, "abcdefghijklmnopqrstuvwxyz0123456789_") : 0;
    if (!error || !*error || !length || length > LIMIT_ERROR_REASON_BYTES || reason[length])
        return;
    error_recode(error, error_code(*error));
    memmove(torpor_error_get_private(*error)->reason, reason, length + 1);
}

const char *error_reason(const GError *error)
{
    const char *reason =
        error && error->domain == TORPOR_ERROR ? torpor_error_get_private(error)->reason : "";
    return *reason ? reason : NULL;
}

gboolean error_has_reason(const GError *error, const char *reason)
{
    return g_strcmp0(error_reason(error), reason) == 0;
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
