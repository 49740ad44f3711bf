/* The read-modify-write loop, with attempts whose results are scripted. */
#include "common/testing/testing.h"
#include "scheduler/state/retry.h"

#define MAX_ATTEMPTS 4

typedef struct {
    AttemptResult results[MAX_ATTEMPTS];
    gboolean after_conflict[MAX_ATTEMPTS];
    int count;
} Script;

static const RetryPolicy policy = { .kind = "runner", .name = "coder", .max_attempts = MAX_ATTEMPTS };

static AttemptResult play(void *arg, gboolean after_conflict, GError **error)
{
    Script *script = arg;
    g_assert(script->count < MAX_ATTEMPTS && !*error);
    script->after_conflict[script->count] = after_conflict;
    AttemptResult result = script->results[script->count++];
    if (result == ATTEMPT_FAILED)
        error_set(error, ERR_ABORTED, "the writer refuses");
    return result;
}

static void test_only_a_conflict_is_told_to_later_attempts(void **state)
{
    Script script = { .results = { ATTEMPT_STALE, ATTEMPT_CONFLICT, ATTEMPT_STALE, ATTEMPT_DONE } };
    assert_ok(read_modify_write(policy, play, &script, &error));
    assert_int_equal(script.count, 4);
    assert_false(script.after_conflict[0] || script.after_conflict[1]);
    assert_true(script.after_conflict[2] && script.after_conflict[3]);
}

static void test_a_refusal_is_not_retried_whatever_its_code(void **state)
{
    Script script = { .results = { ATTEMPT_FAILED, ATTEMPT_DONE } };
    assert_fails(read_modify_write(policy, play, &script, &error), ERR_ABORTED, "the writer refuses");
    assert_int_equal(script.count, 1);
}

static void test_endless_conflicts_end_at_the_limit(void **state)
{
    Script script = { .results = { ATTEMPT_CONFLICT, ATTEMPT_CONFLICT, ATTEMPT_CONFLICT, ATTEMPT_CONFLICT } };
    assert_fails(read_modify_write(policy, play, &script, &error), ERR_UNAVAILABLE,
                 "runner \"coder\" is changing too fast");
    assert_int_equal(script.count, MAX_ATTEMPTS);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_conflict_is_told_to_later_attempts),
        cmocka_unit_test(test_a_refusal_is_not_retried_whatever_its_code),
        cmocka_unit_test(test_endless_conflicts_end_at_the_limit),
    };
    testing_main(tests);
}
