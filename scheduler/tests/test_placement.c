#include "common/testing/testing.h"
#include "scheduler/core/placement.h"

static Stored__Runner *new_runner(char *pool)
{
    Stored__Runner *runner = message_new(testing_arena(), &stored__runner__descriptor);
    runner->spec = message_new(testing_arena(), &api__template__descriptor);
    runner->spec->pool = pool;
    return runner;
}

static void test_the_node_with_the_disk_is_preferred_until_it_fails(void **state)
{
    Candidate nodes[] = { { "a", "p", TRUE, 1, 10 }, { "b", "p", TRUE, 9, 10 } };
    Stored__Runner *runner = new_runner("p");
    assert_ptr_equal(placement_choose(runner, nodes, 2, NULL), &nodes[0]);
    runner->last_node = "b";
    assert_ptr_equal(placement_choose(runner, nodes, 2, NULL), &nodes[1]);
    nodes[1].failures = 1;
    assert_ptr_equal(placement_choose(runner, nodes, 2, NULL), &nodes[0]);
}

static void test_a_refusal_says_why(void **state)
{
    Candidate nodes[] = { { "a", "full", TRUE, 10, 10 },
                          { "b", "down", FALSE, 0, 10 },
                          { "c", "p", TRUE, 0, 10 } };
    assert_fails(placement_choose(new_runner("full"), nodes, 3, &error), ERR_EXHAUSTED, "is full");
    assert_fails(placement_choose(new_runner("down"), nodes, 3, &error), ERR_UNAVAILABLE,
                 "no node that is ready");
    assert_fails(placement_choose(new_runner("gpu"), nodes, 3, &error), ERR_UNAVAILABLE,
                 "pool gpu has no node");

    Stored__Runner *runner = new_runner("p");
    runner->wanted_node = "a";
    assert_fails(placement_choose(runner, nodes, 3, &error), ERR_PRECONDITION, "needs pool p");
    runner->wanted_node = "z";
    assert_fails(placement_choose(runner, nodes, 3, &error), ERR_NOT_FOUND, "no node \"z\"");
    runner->wanted_node = "c";
    assert_ptr_equal(placement_choose(runner, nodes, 3, NULL), &nodes[2]);
}

static void test_a_burst_spreads_over_equal_nodes(void **state)
{
    Candidate nodes[] = { { "node-1", "p", TRUE, 0, 10 },
                          { "node-2", "p", TRUE, 0, 10 },
                          { "node-3", "p", TRUE, 0, 10 } };
    int counts[3] = { 0 };
    Stored__Runner *runner = new_runner("p");
    for (int i = 0; i < 900; i++) {
        runner->id = arena_printf(testing_arena(), "%x", i * 7919);
        counts[placement_choose(runner, nodes, 3, NULL) - nodes]++;
    }
    for (int i = 0; i < 3; i++)
        assert_in_range(counts[i], 200, 400);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_node_with_the_disk_is_preferred_until_it_fails),
        cmocka_unit_test(test_a_refusal_says_why),
        cmocka_unit_test(test_a_burst_spreads_over_equal_nodes),
    };
    testing_main(tests);
}
