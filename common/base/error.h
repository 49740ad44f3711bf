/* Errors: a GError whose code programs branch on, and whose message gains context on the way up. */
#pragma once
#include <glib.h>

#define TORPOR_ERROR (torpor_error_quark())
GQuark torpor_error_quark(void);

/* The values are gRPC's status codes, so an error crosses the wire as it is. */
typedef enum {
    ERR_CANCELLED = 1,
    ERR_INVALID = 3,
    ERR_TIMEOUT = 4,
    ERR_NOT_FOUND = 5,
    ERR_EXISTS = 6,
    ERR_DENIED = 7,
    ERR_EXHAUSTED = 8,
    ERR_PRECONDITION = 9,
    ERR_ABORTED = 10,
    ERR_ELSEWHERE = 11, /* The runner is in another region, or on its way. It stays among schedulers. */
    ERR_UNIMPLEMENTED = 12,
    ERR_INTERNAL = 13,
    ERR_UNAVAILABLE = 14,
    ERR_DAMAGED = 15,
    ERR_UNAUTHENTICATED = 16,
} ErrorCode;

void error_set(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Appends errno's text to the message, and derives the code from it. */
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Changes the code of an error, if there is one. */
void error_recode(GError **error, ErrorCode code);

/* Each sets or extends an error and is FALSE, for `return fail(...)`. */
#define fail(error, code, ...) (error_set(error, code, __VA_ARGS__), FALSE)
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), FALSE)
#define fail_in(error, ...) (g_prefix_error(error, __VA_ARGS__), FALSE)
#define fail_with(error, cause) (g_propagate_error(error, g_error_copy(cause)), FALSE)

/* ERR_INTERNAL for an error of another library. */
ErrorCode error_code(const GError *error);
/* FALSE for NULL. */
gboolean error_is(const GError *error, ErrorCode code);
/* Whether the same request may succeed later. */
gboolean error_is_transient(const GError *error);
