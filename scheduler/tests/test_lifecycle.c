#include "common/testing/testing.h"
#include "scheduler/core/lifecycle.h"

static Stored__Runner runner_in(Api__RunnerState state, char *node)
{
    static Api__Template spec = API__TEMPLATE__INIT;
    Stored__Runner runner = STORED__RUNNER__INIT;
    runner.spec = &spec;
    runner.name = "r";
    runner.state = state;
    runner.node = node;
    runner.epoch = 3;
    return runner;
}

static void find(Stored__Runner *runner, TriggerKind kind)
{
    static Stored__Snapshot snapshot = STORED__SNAPSHOT__INIT;
    assert_ok(lifecycle_apply(runner,
                              &(Trigger){ .kind = kind,
                                          .epoch = runner->epoch,
                                          .hibernation = runner->hibernation,
                                          .node = "n",
                                          .problem = NULL,
                                          .snapshot = &snapshot },
                              &error));
}

static void test_each_placement_raises_the_epoch(void **state)
{
    Stored__Runner runner = runner_in(STATE_STARTING, "");
    find(&runner, TRIGGER_PLACED);
    find(&runner, TRIGGER_UNPLACED);
    find(&runner, TRIGGER_PLACED);
    assert_int_equal(runner.epoch, 5);
    assert_fails(lifecycle_apply(&runner, &(Trigger){ .kind = TRIGGER_STARTED, .epoch = 4 }, &error),
                 ERR_ABORTED, "moved on");
    find(&runner, TRIGGER_STARTED);
    assert_int_equal(runner.state, STATE_RUNNING);
}

static void test_an_abandoned_upload_cannot_commit(void **state)
{
    Stored__Runner runner = runner_in(STATE_RUNNING, "n");
    find(&runner, TRIGGER_HIBERNATE);
    Trigger late = { .kind = TRIGGER_UPLOADED, .epoch = runner.epoch, .hibernation = runner.hibernation };
    find(&runner, TRIGGER_UPLOAD_FAILED);
    find(&runner, TRIGGER_HIBERNATE);
    assert_fails(lifecycle_apply(&runner, &late, &error), ERR_ABORTED, "moved on");
    find(&runner, TRIGGER_UPLOADED);
    assert_int_equal(runner.state, STATE_HIBERNATED);
    assert_string_equal(runner.last_node, "n");
}

static void test_a_wake_in_mid_hibernation_is_kept(void **state)
{
    Stored__Runner runner = runner_in(STATE_RUNNING, "n");
    find(&runner, TRIGGER_HIBERNATE);
    find(&runner, TRIGGER_WAKE);
    find(&runner, TRIGGER_UPLOADED);
    assert_int_equal(lifecycle_next(&runner, FALSE, FALSE), STEP_WAKE);
}

static void test_only_work_takes_a_runner_from_a_lost_node(void **state)
{
    Stored__Runner runner = runner_in(STATE_RUNNING, "n");
    assert_int_equal(lifecycle_next(&runner, FALSE, TRUE), STEP_NONE);
    assert_int_equal(lifecycle_next(&runner, TRUE, FALSE), STEP_NONE);
    assert_int_equal(lifecycle_next(&runner, TRUE, TRUE), STEP_RECOVER);
    find(&runner, TRIGGER_LOST);
    assert_int_equal(runner.start_reason, STORED__START_REASON__START_REASON_RECOVERED);
}

static void test_a_caller_takes_over_an_idle_hibernation(void **state)
{
    Stored__Runner runner = runner_in(STATE_RUNNING, "n");
    find(&runner, TRIGGER_IDLE);
    assert_true(runner.state == STATE_HIBERNATING && runner.only_if_idle);
    find(&runner, TRIGGER_HIBERNATE);
    assert_true(runner.hibernation == 1 && !runner.only_if_idle);
}

static void test_a_rewind_ends_the_instance_and_wakes_only_what_was_awake(void **state)
{
    Stored__Runner awake = runner_in(STATE_RUNNING, "n"), asleep = runner_in(STATE_HIBERNATED, "");
    find(&awake, TRIGGER_REWIND);
    find(&asleep, TRIGGER_REWIND);
    assert_false(lifecycle_is_live(&awake));
    assert_int_equal(lifecycle_next(&awake, FALSE, FALSE), STEP_WAKE);
    assert_int_equal(lifecycle_next(&asleep, FALSE, FALSE), STEP_NONE);
}

static void test_one_that_leaves_is_sealed_before_an_input_can_wake_it(void **state)
{
    Stored__Runner runner = runner_in(STATE_RUNNING, "n");
    Stored__Move move = STORED__MOVE__INIT;
    move.region = "b";
    move.is_leaving = TRUE;
    runner.move = &move;
    find(&runner, TRIGGER_HIBERNATE);
    find(&runner, TRIGGER_WAKE);
    find(&runner, TRIGGER_UPLOADED);
    assert_fails(lifecycle_apply(&runner, &(Trigger){ .kind = TRIGGER_WAKE }, &error), ERR_ELSEWHERE,
                 "to region b");
    find(&runner, TRIGGER_UNLOCK_AFTER_MOVE);
    assert_int_equal(lifecycle_next(&runner, FALSE, FALSE), STEP_WAKE);
}

static void check_settles(Stored__Runner runner)
{
    static const TriggerKind success[] = { [STEP_WAKE] = TRIGGER_WAKE,
                                           [STEP_PLACE] = TRIGGER_PLACED,
                                           [STEP_START] = TRIGGER_STARTED,
                                           [STEP_SNAPSHOT] = TRIGGER_UPLOADED };
    runner.move = runner.state == STATE_MOVING ? runner.move : NULL;
    if (runner.move)
        find(&runner, TRIGGER_UNLOCK_AFTER_MOVE);
    for (int steps = 0;; steps++) {
        Step step = lifecycle_next(&runner, TRUE, FALSE);
        if (step == STEP_NONE || step == STEP_DESTROY)
            break;
        assert_in_range(steps, 0, 3);
        find(&runner, success[step]);
    }
    assert_true(runner.state == STATE_RUNNING || runner.state == STATE_FAILED ||
                runner.state == STATE_DELETING);
    find(&runner, TRIGGER_DELETE);
    assert_int_equal(lifecycle_next(&runner, FALSE, TRUE), STEP_DESTROY);
}

static void test_no_history_leads_to_a_stuck_state(void **state)
{
    GRand *random = g_rand_new_with_seed(1);
    for (int history = 0; history < 2000; history++) {
        Stored__Runner runner = runner_in(STATE_STARTING, "");
        Stored__Move move = STORED__MOVE__INIT;
        move.is_leaving = history % 2;
        runner.move = &move;
        for (int i = 0; i < 60 && runner.state != STATE_DELETING; i++) {
            Stored__Runner before = runner;
            Trigger trigger = { .kind = g_rand_int_range(random, 0, TRIGGER_COUNT),
                                .epoch = runner.epoch - (g_rand_int(random) % 8 == 0),
                                .hibernation = runner.hibernation,
                                .node = "n" };
            if (!lifecycle_apply(&runner, &trigger, testing_ignored()))
                assert_true(runner.state == before.state && runner.node == before.node &&
                            runner.epoch == before.epoch);
            assert_true(runner.epoch == before.epoch + (*runner.node && !*before.node));
            assert_true(!lifecycle_is_live(&runner) || *runner.node);
            assert_true(!*runner.node || lifecycle_is_active(&runner, FALSE));
            assert_true(runner.state != STATE_MOVING ||
                        (!*runner.node && !lifecycle_is_active(&runner, TRUE)));
            assert_true(before.state != STATE_MOVING || runner.state == STATE_MOVING ||
                        trigger.kind == TRIGGER_UNLOCK_AFTER_MOVE);
            check_settles(runner);
        }
    }
    g_rand_free(random);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_placement_raises_the_epoch),
        cmocka_unit_test(test_an_abandoned_upload_cannot_commit),
        cmocka_unit_test(test_a_wake_in_mid_hibernation_is_kept),
        cmocka_unit_test(test_only_work_takes_a_runner_from_a_lost_node),
        cmocka_unit_test(test_a_caller_takes_over_an_idle_hibernation),
        cmocka_unit_test(test_a_rewind_ends_the_instance_and_wakes_only_what_was_awake),
        cmocka_unit_test(test_one_that_leaves_is_sealed_before_an_input_can_wake_it),
        cmocka_unit_test(test_no_history_leads_to_a_stuck_state),
    };
    testing_main(tests);
}
