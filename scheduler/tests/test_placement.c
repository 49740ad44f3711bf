#include "common/testing/testing.h"
#include "proto/limits.h"
#include "scheduler/core/placement.h"

static Stored__Runner *new_runner(char *pool)
{
    Stored__Runner *runner = message_new(testing_arena(), &stored__runner__descriptor);
    runner->spec = message_new(testing_arena(), &api__template__descriptor);
    runner->spec->resources = message_new(testing_arena(), &api__resources__descriptor);
    runner->spec->resources->cpu = 0.1;
    runner->spec->resources->memory_bytes = GIB;
    runner->spec->pool = pool;
    return runner;
}

/* It takes ten runners, and has no other limit. */
static Candidate new_node(char *name, char *pool, uint64_t runners)
{
    Stored__Node *record = message_new(testing_arena(), &stored__node__descriptor);
    record->name = name;
    record->pool = pool;
    record->limit = load_describe((Load){ .of = { 10 } }, testing_arena());
    record->capacity = load_describe((Load){ .of = { 10, 8000, 64 * GIB } }, testing_arena());
    return (Candidate){ .record = record, .ready = TRUE, .placed = { .of = { runners } } };
}

static Stored__Node *edit(const Candidate *node)
{
    return (Stored__Node *)node->record;
}

static void test_the_node_with_the_disk_is_preferred_until_it_fails(void **state)
{
    Candidate nodes[] = { new_node("a", "p", 1), new_node("b", "p", 9), new_node("c", "p", 8) };
    Stored__Runner *runner = new_runner("p");
    assert_ptr_equal(placement_choose(runner, nodes, 3, testing_ignored()), &nodes[0]);
    runner->last_node = "b";
    runner->next_node = "c";
    assert_ptr_equal(placement_choose(runner, nodes, 3, testing_ignored()), &nodes[1]);
    nodes[1].failures = 1;
    assert_ptr_equal(placement_choose(runner, nodes, 3, testing_ignored()), &nodes[2]);
    nodes[2].failures = 1;
    assert_ptr_equal(placement_choose(runner, nodes, 3, testing_ignored()), &nodes[0]);
}

static void test_the_scarcest_resource_decides_and_sums_are_exact(void **state)
{
    Candidate nodes[] = { new_node("a", "p", 1), new_node("b", "p", 3) };
    Stored__Runner *runner = new_runner("p");
    nodes[0].placed.of[LOAD_MEMORY] = 48 * GIB;
    assert_ptr_equal(placement_choose(runner, nodes, 2, testing_ignored()), &nodes[1]);

    nodes[0] = new_node("a", "p", 0);
    edit(nodes)->limit->cpu = 0.3;
    for (int i = 0; i < 3; i++) {
        assert_non_null(placement_choose(runner, nodes, 1, testing_ignored()));
        nodes[0].placed = load_plus(nodes[0].placed, load_of(runner->spec->resources));
    }
    assert_fails(placement_choose(runner, nodes, 1, &error), ERR_EXHAUSTED, "at its limit of cpu");
}

static void test_a_refusal_says_why(void **state)
{
    Candidate nodes[] = { new_node("a", "full", 10), new_node("b", "full", 1), new_node("c", "p", 0),
                          new_node("d", "down", 0),  new_node("e", "shut", 0), new_node("f", "tiny", 0) };
    size_t count = G_N_ELEMENTS(nodes);
    edit(&nodes[1])->limit->memory_bytes = nodes[1].placed.of[LOAD_MEMORY] = GIB;
    nodes[3].ready = FALSE;
    edit(&nodes[4])->cordoned = TRUE;
    edit(&nodes[5])->limit->memory_bytes = MIB;
    assert_fails(placement_choose(new_runner("full"), nodes, count, &error), ERR_EXHAUSTED,
                 "is full, at its limit of runners and memory");
    assert_fails(placement_choose(new_runner("down"), nodes, count, &error), ERR_UNAVAILABLE,
                 "no node that is ready");
    assert_fails(placement_choose(new_runner("shut"), nodes, count, &error), ERR_UNAVAILABLE, "is cordoned");
    assert_fails(placement_choose(new_runner("tiny"), nodes, count, &error), ERR_UNAVAILABLE,
                 "as much memory");
    assert_fails(placement_choose(new_runner("gpu"), nodes, count, &error), ERR_UNAVAILABLE,
                 "pool gpu has no node");

    Stored__Runner *runner = new_runner("p");
    runner->wanted_node = "a";
    assert_fails(placement_choose(runner, nodes, count, &error), ERR_PRECONDITION, "needs pool p");
    runner->wanted_node = "z";
    assert_fails(placement_choose(runner, nodes, count, &error), ERR_NOT_FOUND, "no node \"z\"");
    runner->wanted_node = "c";
    assert_ptr_equal(placement_choose(runner, nodes, count, testing_ignored()), &nodes[2]);
}

static void test_a_burst_spreads_over_equal_nodes(void **state)
{
    Candidate nodes[] = { new_node("node-1", "p", 0), new_node("node-2", "p", 0),
                          new_node("node-3", "p", 0) };
    int counts[3] = { 0 };
    Stored__Runner *runner = new_runner("p");
    for (int i = 0; i < 900; i++) {
        runner->id = arena_printf(testing_arena(), "%x", i * 7919);
        counts[placement_choose(runner, nodes, 3, testing_ignored()) - nodes]++;
    }
    for (int i = 0; i < 3; i++)
        assert_in_range(counts[i], 200, 400);
}

static void test_patching_twenty_nodes_in_turn_moves_each_runner_about_once(void **state)
{
    enum {
        NODES = 20,
        EACH = 40
    };
    Candidate nodes[NODES];
    Stored__Runner *runner = new_runner("p");
    for (int i = 0; i < NODES; i++) {
        nodes[i] = new_node(arena_printf(testing_arena(), "node-%d", i), "p", EACH);
        edit(&nodes[i])->limit->runners = edit(&nodes[i])->capacity->runners = 100;
    }
    int moves = 0;
    for (Candidate *node = nodes; node < nodes + NODES; node++) {
        edit(node)->cordoned = TRUE;
        runner->last_node = node->record->name;
        for (; node->placed.of[LOAD_RUNNERS]; node->placed.of[LOAD_RUNNERS]--) {
            runner->id = arena_printf(testing_arena(), "%x", ++moves * 7919);
            nodes[placement_choose(runner, nodes, NODES, testing_ignored()) - nodes]
                .placed.of[LOAD_RUNNERS]++;
        }
        edit(node)->cordoned = FALSE;
        node->is_fresh = TRUE;
    }
    /* Those of the first node have nowhere to go that has had its turn. */
    assert_int_equal(moves, NODES * EACH + EACH);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_node_with_the_disk_is_preferred_until_it_fails),
        cmocka_unit_test(test_the_scarcest_resource_decides_and_sums_are_exact),
        cmocka_unit_test(test_a_refusal_says_why),
        cmocka_unit_test(test_a_burst_spreads_over_equal_nodes),
        cmocka_unit_test(test_patching_twenty_nodes_in_turn_moves_each_runner_about_once),
    };
    testing_main(tests);
}
