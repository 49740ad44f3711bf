/* Errors are GErrors. Programs branch on the code and the reason, never on the message, which is for people
 * and gains context on its way up.
 *
 * One rule holds for every `GError **error`:
 *  - It is the last parameter, it is never NULL, and *error is NULL on entry. A caller that does not care
 *    about the error passes a local `g_autoptr(GError) ignored`.
 *  - A function has failed exactly when it has set *error. So a gboolean function never returns FALSE without
 *    an error; a third result needs an enum or an out parameter. A pointer result may be NULL for "there is
 *    none" if the function's comment says so. */
#pragma once
#include <glib.h>

#include "proto/reasons.h"

#define TORPOR_ERROR (torpor_error_quark())
GQuark torpor_error_quark(void);

/* The values are gRPC's status codes, so an error crosses the wire unchanged. */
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
    ERR_ELSEWHERE = 11, /* The runner is in another region, or is moving. Only schedulers see this code. */
    ERR_UNIMPLEMENTED = 12,
    ERR_INTERNAL = 13,
    ERR_UNAVAILABLE = 14,
    ERR_DAMAGED = 15,
    ERR_UNAUTHENTICATED = 16,
} ErrorCode;

void error_set(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Appends errno's text to the message, and derives the code from errno. */
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Changes the code of *error, and keeps its message and its reason. Does nothing if no error is set. */
void error_recode(GError **error, ErrorCode code);
/* Gives *error one of the reasons in proto/reasons.h, or one that a newer daemon has sent. The reason
 * survives prefixes, copies and gRPC calls. Does nothing if no error is set, or if `reason` is NULL or
 * malformed. */
void error_set_reason(GError **error, const char *reason);

/* Each of these sets or extends an error and is FALSE, for `return fail(...)`. */
#define fail(error, code, ...) (error_set(error, code, __VA_ARGS__), FALSE)
#define fail_because(error, code, reason, ...)                                                               \
    (error_set(error, code, __VA_ARGS__), error_set_reason(error, reason), FALSE)
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), FALSE)
#define fail_in(error, ...) (g_prefix_error(error, __VA_ARGS__), FALSE)
#define fail_with(error, cause) (g_propagate_error(error, g_error_copy(cause)), FALSE)

/* Returns ERR_INTERNAL for an error of another library. */
ErrorCode error_code(const GError *error);
/* Returns NULL if `error` is NULL or has no reason. */
const char *error_reason(const GError *error);
/* Both return FALSE if `error` is NULL. */
gboolean error_is(const GError *error, ErrorCode code);
gboolean error_has_reason(const GError *error, const char *reason);
/* Whether the same request may succeed later. */
gboolean error_is_transient(const GError *error);
