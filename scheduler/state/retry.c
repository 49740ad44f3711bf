#include "scheduler/state/retry.h"

gboolean read_modify_write(RetryPolicy policy, AttemptFunc attempt, void *arg, GError **error)
{
    gboolean after_conflict = FALSE;
    for (int count = 1; count <= policy.max_attempts; count++) {
        AttemptResult result = attempt(arg, after_conflict, error);
        if (result == ATTEMPT_DONE || result == ATTEMPT_FAILED)
            return result == ATTEMPT_DONE;
        after_conflict |= result == ATTEMPT_CONFLICT;
        if (result == ATTEMPT_CONFLICT && policy.backs_off)
            coro_sleep(g_random_int_range(0, count + 1));
    }
    return fail(error, ERR_UNAVAILABLE, "%s \"%s\" is changing too fast to be written", policy.kind,
                policy.name);
}

AttemptResult attempt_result_of_commit(const GError *commit_error, GError **error)
{
    if (!commit_error)
        return ATTEMPT_DONE;
    if (error_is(commit_error, ERR_ABORTED))
        return ATTEMPT_CONFLICT;
    g_propagate_error(error, g_error_copy(commit_error));
    return ATTEMPT_FAILED;
}
