#include "common/policy/terms.h"
#include "common/testing/testing.h"
#include "scheduler/core/allowance.h"
#include "scheduler/core/release.h"
#include "scheduler/core/spec.h"

typedef struct {
    Arena *arena;
    Stored__Template template;
    Stored__Runner runner;
} World;

static int set_up(void **state)
{
    World *world = *state = g_new(World, 1);
    *world =
        (World){ .arena = arena_new(), .template = STORED__TEMPLATE__INIT, .runner = STORED__RUNNER__INIT };
    Api__Template *spec = world->template.template_ = message_new(world->arena, &api__template__descriptor);
    spec->name = "t";
    spec->code = world->template.bundle = world->runner.bundle = "c@1";
    assert_ok(spec_complete(spec, world->arena, &error));
    world->runner.spec = message_clone(world->arena, spec);
    return 0;
}

static int tear_down(void **state)
{
    g_autofree World *world = *state;
    arena_free(world->arena);
    return 0;
}

static Stored__Release *release_named(const World *world, char *code)
{
    Stored__Release *release = release_of(world->template.template_, code, world->arena);
    release->spec->code = code;
    return release;
}

static Stored__Target *target(const World *world, int64_t rollout, char *code)
{
    Stored__Target *result = message_new(world->arena, &stored__target__descriptor);
    result->rollout = rollout;
    result->release = release_named(world, code);
    return result;
}

static void undo(World *world, Stored__Target **which, Stored__Target *former)
{
    Stored__Template *template = &world->template;
    int64_t *undone = arena_array(world->arena, int64_t, template->n_undone + 1);
    for (size_t i = 0; i < template->n_undone; i++)
        undone[i] = template->undone[i];
    undone[template->n_undone++] = (*which)->rollout;
    template->undone = undone;
    *which = former;
}

/* Returns the code that it runs afterwards. */
static const char *wake(World *world, gboolean code_works)
{
    release_follow_at_start(&world->runner, &world->template, world->arena);
    if (world->runner.swap && code_works)
        release_accept(&world->runner, world->arena);
    else if (world->runner.swap)
        release_reject(&world->runner, "broken", FALSE);
    return world->runner.spec->code;
}

static void test_an_open_rollout_reaches_only_whom_it_picks(void **state)
{
    World *world = *state;
    world->template.open = target(world, 10, "c@2");
    assert_string_equal(wake(world, TRUE), "c@1");
    assert_false(release_follow(&world->runner, &world->template, 9, world->arena));
    assert_true(release_follow(&world->runner, &world->template, 10, world->arena));
    assert_false(release_follow(&world->runner, &world->template, 10, world->arena));
    release_accept(&world->runner, world->arena);
    assert_string_equal(wake(world, TRUE), "c@2");
}

static void test_code_that_has_failed_is_not_tried_again_unless_that_may_pass(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 10, "c@2");
    release_follow_at_start(&world->runner, &world->template, world->arena);
    release_reject(&world->runner, "the store is away", TRUE);
    assert_string_equal(wake(world, FALSE), "c@1");
    assert_int_equal(world->runner.last_swap, 2);
    assert_string_equal(wake(world, TRUE), "c@1");
    world->template.settled = target(world, 20, "c@3");
    assert_string_equal(wake(world, TRUE), "c@3");
}

static void test_a_runner_goes_back_to_its_own_earlier_code(void **state)
{
    World *world = *state;
    release_ask(&world->runner, &world->template, release_named(world, "c@7"), FALSE, world->arena);
    assert_string_equal(wake(world, TRUE), "c@7");
    world->template.settled = target(world, 10, "c@2");
    assert_string_equal(wake(world, TRUE), "c@2");
    undo(world, &world->template.settled, NULL);
    assert_string_equal(wake(world, TRUE), "c@7");
    assert_string_equal(wake(world, TRUE), "c@7");
}

static void test_a_new_template_of_the_same_name_takes_nothing_back(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 10, "c@2");
    assert_string_equal(wake(world, TRUE), "c@2");
    world->template.settled = NULL;
    assert_string_equal(wake(world, TRUE), "c@2");
}

static void test_undone_code_is_left_and_never_returned_to(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 10, "c@2");
    assert_string_equal(wake(world, TRUE), "c@2");
    undo(world, &world->template.settled, target(world, 20, "c@3"));
    World unlucky = *world;
    wake(&unlucky, FALSE);
    assert_string_equal(wake(&unlucky, TRUE), "c@1");
    assert_string_equal(wake(world, TRUE), "c@3");
    undo(world, &world->template.settled, NULL);
    assert_string_equal(wake(world, TRUE), "c@1");
}

static void test_a_rollout_that_was_slept_through_holds_once_the_next_is_undone(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 20, "c@3");
    assert_string_equal(wake(world, FALSE), "c@1");
    undo(world, &world->template.settled, target(world, 10, "c@2"));
    assert_string_equal(wake(world, TRUE), "c@2");
}

static void test_a_commit_calls_off_a_revert(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 10, "c@2");
    wake(world, TRUE);
    while (!release_note_exit(&world->runner, "it exited", world->arena))
        ;
    World silent = *world;
    assert_string_equal(wake(&silent, TRUE), "c@1");
    release_note_commit(&world->runner);
    assert_string_equal(wake(world, TRUE), "c@2");
}

/* `turns` has a + for each handled input, a - for each failed one and an x for each exit. */
static gboolean has_failed_after(World world, const char *turns)
{
    release_note_commit(&world.runner);
    for (const char *turn = turns; *turn; turn++) {
        if (*turn == 'x')
            release_note_exit(&world.runner, "it exited", world.arena);
        else
            release_note_turn(&world.runner, *turn == '-' ? "no luck" : NULL, world.arena);
    }
    return *world.runner.rollout_problem != '\0';
}

static void test_a_rollout_fails_where_inputs_mostly_do(void **state)
{
    World *world = *state;
    assert_false(has_failed_after(*world, "---xxx"));
    world->template.settled = target(world, 10, "c@2");
    wake(world, TRUE);
    const char *const failing[] = { "-", "+-", "-+", "++++++---", "xxx", "+++xxx" };
    const char *const passing[] = { "", "++-", "-++", "------+++", "xx", "+x+x+x+x", "xxx+" };
    for (size_t i = 0; i < G_N_ELEMENTS(failing); i++)
        assert_true(has_failed_after(*world, failing[i]));
    for (size_t i = 0; i < G_N_ELEMENTS(passing); i++)
        assert_false(has_failed_after(*world, passing[i]));
}

static void test_a_swap_that_a_turn_has_blocked_is_tried_again_at_the_next_wake(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 10, "c@2");
    assert_true(release_follow(&world->runner, &world->template, 10, world->arena));
    World broken = *world;
    release_reject(&broken.runner, "broken", FALSE);
    assert_string_equal(wake(&broken, TRUE), "c@1");

    release_reject(&world->runner, "input 7 is unfinished", TRUE);
    assert_string_equal(world->runner.rollout_problem, "input 7 is unfinished");
    assert_false(release_follow(&world->runner, &world->template, 10, world->arena));
    assert_string_equal(wake(world, TRUE), "c@2");
    assert_string_equal(world->runner.rollout_problem, "");
}

static Api__Credential *credential(const World *world, char *host, char *method, char *path, uint64_t tokens)
{
    Api__Credential *result = message_new(world->arena, &api__credential__descriptor);
    result->secret = "key";
    result->host = host;
    if (method)
        message_append(world->arena, result, methods, method);
    if (path)
        message_append(world->arena, result, paths, path);
    if (tokens) {
        result->budget = message_new(world->arena, &api__budget__descriptor);
        result->budget->tokens = tokens;
    }
    assert_ok(credential_complete(result, world->arena, &error));
    return result;
}

static void test_terms_include_only_what_is_no_wider(void **state)
{
    const World *world = *state;
    Api__Credential *terms = credential(world, "a.test", "POST", "/v1", 100);
    Api__Credential *wider[] = { credential(world, "a.test", NULL, "/v1", 100),
                                 credential(world, "a.test", "POST", NULL, 100),
                                 credential(world, "a.test", "POST", "/", 100),
                                 credential(world, "a.test", "POST", "/v1", 101),
                                 credential(world, "a.test", "POST", "/v1", 0) };
    Api__Credential *other[] = { credential(world, "b.test", "POST", "/v1", 100),
                                 credential(world, "a.test", "GET", "/v1", 100),
                                 credential(world, "a.test", "POST", "/v10", 100) };
    for (size_t i = 0; i < G_N_ELEMENTS(wider); i++)
        assert_true(terms_are_included(terms, &wider[i], 1) && !terms_are_included(wider[i], &terms, 1));
    assert_false(terms_are_included(terms, other, G_N_ELEMENTS(other)));
}

/* A bridge of the first release names a credential by its index. */
static void test_the_credentials_of_an_epoch_keep_their_places(void **state)
{
    World *world = *state;
    Api__Credential *both[] = { credential(world, "a.test", NULL, NULL, 0),
                                credential(world, "b.test", NULL, NULL, 0) };
    Api__Template *template = world->template.template_;
    template->credentials = both;
    template->n_credentials = 2;
    wake(world, TRUE);
    assert_false(allowance_follow(&world->runner, template, world->arena));

    template->credentials = both + 1;
    template->n_credentials = 1;
    assert_true(allowance_follow(&world->runner, template, world->arena));
    assert_false(allowance_follow(&world->runner, template, world->arena));
    assert_true(world->runner.egress_version == 1 && world->runner.spec->n_credentials == 2);
    assert_string_equal(allowance_spec(&world->runner, world->arena)->credentials[0]->host, "b.test");
}

static void test_another_swap_changes_no_verdict_on_a_rollout(void **state)
{
    World *world = *state;
    for (gboolean works = FALSE; works <= TRUE; works++) {
        world->template.settled = target(world, 10 + works, "c@2");
        wake(world, works);
        release_ask(&world->runner, &world->template, release_named(world, "c@7"), FALSE, world->arena);
        release_reject(&world->runner, "also broken", FALSE);
        assert_string_equal(world->runner.rollout_problem, works ? "" : "broken");
    }
}

static void test_a_swap_overrides_the_rollouts_before_it(void **state)
{
    World *world = *state;
    world->template.settled = target(world, 10, "c@2");
    assert_int_equal(
        release_ask(&world->runner, &world->template, release_named(world, "c@1"), FALSE, world->arena), 0);
    assert_string_equal(wake(world, TRUE), "c@1");
    world->template.settled = target(world, 20, "c@2");
    assert_string_equal(wake(world, TRUE), "c@2");
}

static void test_an_owners_credential_never_reaches_a_runner_that_has_no_owner(void **state)
{
    World *world = *state;
    Api__Credential credential = API__CREDENTIAL__INIT;
    credential.scope = "owner";
    message_append(world->arena, world->template.template_, credentials, &credential);
    wake(world, TRUE);
    assert_int_equal(world->runner.spec->n_credentials, 0);
    world->runner.owner = "someone";
    wake(world, TRUE);
    assert_int_equal(world->runner.spec->n_credentials, 1);
}

static void take_random_step(World *world, GRand *random, int64_t now)
{
    Stored__Runner *runner = &world->runner;
    Stored__Template *template = &world->template;
    char *code = arena_printf(world->arena, "c@%d", g_rand_int_range(random, 1, 5));
    switch (g_rand_int_range(random, 0, 10)) {
    case 0:
        if (template->open)
            undo(world, &template->open, NULL);
        else
            template->open = target(world, now, code);
        break;
    case 1:
        template->settled = g_steal_pointer(&template->open);
        break;
    case 2:
        release_ask(runner, template, release_named(world, code), FALSE, world->arena);
        break;
    case 3:
        release_pin(runner, g_rand_int_range(random, 0, 4) == 0);
        break;
    case 4:
        release_note_exit(runner, "it exited", world->arena);
        break;
    case 5:
    case 6:
        release_follow(runner, template, template->open ? template->open->rollout : 0, world->arena);
        break;
    case 7:
        wake(world, g_rand_boolean(random));
        break;
    default:
        if (runner->swap)
            release_accept(runner, world->arena);
    }
}

static void test_no_history_swaps_for_ever_or_moves_a_pinned_runner(void **state)
{
    World *world = *state, first = *world;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int history = 0; history < 500; history++) {
        *world = first;
        for (int64_t now = 1; now <= 40; now++) {
            take_random_step(world, random, now);
            World later = *world;
            assert_true(!later.runner.pinned || !later.runner.swap ||
                        later.runner.swap->kind == SWAP_KIND(MANUAL));
            for (int i = 0; i < 3; i++)
                wake(&later, g_rand_boolean(random));
            release_follow_at_start(&later.runner, &later.template, later.arena);
            assert_null(later.runner.swap);
            assert_string_equal(later.runner.spec->code, later.runner.bundle);
        }
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    static const struct CMUnitTest tests[] = {
        TEST(test_an_open_rollout_reaches_only_whom_it_picks),
        TEST(test_code_that_has_failed_is_not_tried_again_unless_that_may_pass),
        TEST(test_a_runner_goes_back_to_its_own_earlier_code),
        TEST(test_a_new_template_of_the_same_name_takes_nothing_back),
        TEST(test_undone_code_is_left_and_never_returned_to),
        TEST(test_a_rollout_that_was_slept_through_holds_once_the_next_is_undone),
        TEST(test_a_commit_calls_off_a_revert),
        TEST(test_a_rollout_fails_where_inputs_mostly_do),
        TEST(test_a_swap_that_a_turn_has_blocked_is_tried_again_at_the_next_wake),
        TEST(test_terms_include_only_what_is_no_wider),
        TEST(test_the_credentials_of_an_epoch_keep_their_places),
        TEST(test_another_swap_changes_no_verdict_on_a_rollout),
        TEST(test_a_swap_overrides_the_rollouts_before_it),
        TEST(test_an_owners_credential_never_reaches_a_runner_that_has_no_owner),
        TEST(test_no_history_swaps_for_ever_or_moves_a_pinned_runner),
    };
    testing_main(tests);
}
