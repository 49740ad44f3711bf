/* A handle finds only the runners in its scope. In place of etcd there is one runner, which Alice owns. */
#include "common/testing/testing.h"
#include "scheduler/etcd/mirror.h"
#include "scheduler/state/runners/handle.h"

static SchedulerContext context;
static const Api__Token alice = { .id = "a", .owner = "alice" }, bob = { .id = "b", .owner = "bob" };

typeof(etcd_read) __wrap_etcd_read;
typeof(mirror_start) __wrap_mirror_start;

gboolean __wrap_etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                          GError **error)
{
    Api__Template spec = API__TEMPLATE__INIT;
    Stored__Runner runner = STORED__RUNNER__INIT;
    Stored__Mailbox mailbox = STORED__MAILBOX__INIT;
    runner.version = mailbox.version = FORMAT_VERSION;
    runner.id = "first";
    runner.owner = "alice";
    runner.spec = &spec;
    for (size_t i = 0; i < count; i++) {
        g_autoptr(GBytes) value =
            message_encode(g_str_has_prefix(ranges[i].from, KEYS_RUNNERS) ? &runner.base : &mailbox.base);
        EtcdPair pair = { .key = ranges[i].from, .value = binary_keep(arena, value), .revision = 1 };
        pages[i] = (EtcdPage){ .pairs = arena_copy(arena, &pair, sizeof pair), .count = 1, .revision = 1 };
    }
    return TRUE;
}

void __wrap_mirror_start(Etcd *etcd, const Mirror *mirror)
{
}

static RunnerHandle *open_coder(AccessScope scope)
{
    if (!context.runner_caches)
        runner_handles_follow(&context);
    return runner_open(&context, "acme", "coder", scope);
}

static gboolean finds(RunnerHandle *handle, GError **error)
{
    g_autoptr(RunnerView) view = runner_peek(handle, error);
    return view != NULL;
}

static gboolean finds_in_child(void *handle, size_t index, GError **error)
{
    return finds(handle, error);
}

static gboolean refuse_change(RunnerChange *change, void *unused, GError **error)
{
    return fail(error, ERR_PRECONDITION, "the change was reached");
}

static void test_handles_of_one_name_keep_their_own_scopes(void **state)
{
    g_autoptr(RunnerHandle) own = open_coder((AccessScope){ .token = &alice });
    g_autoptr(RunnerHandle) other = open_coder((AccessScope){ .token = &bob });
    assert_ok(finds(own, &error));
    assert_fails(finds(other, &error), ERR_NOT_FOUND, "there is no runner");
    assert_fails(runner_change(own, refuse_change, NULL, &error), ERR_PRECONDITION, "the change was reached");
    assert_fails(runner_change(other, refuse_change, NULL, &error), ERR_NOT_FOUND, "there is no runner");
}

static void test_the_scope_holds_in_a_child_coroutine(void **state)
{
    g_autoptr(RunnerHandle) own = open_coder((AccessScope){ .token = &alice });
    g_autoptr(RunnerHandle) other = open_coder((AccessScope){ .token = &bob });
    assert_ok(parallel_for(1, 1, finds_in_child, own, &error));
    assert_fails(parallel_for(1, 1, finds_in_child, other, &error), ERR_NOT_FOUND, "there is no runner");
}

static void test_background_work_is_not_held_to_the_id_that_a_client_named(void **state)
{
    RunnerHandle *client = open_coder((AccessScope){ .token = &alice, .runner_id = "earlier" });
    assert_fails(finds(client, &error), ERR_NOT_FOUND, "another has its name");
    g_autoptr(RunnerHandle) background = runner_open_for_background(client);
    runner_close(client);
    assert_ok(finds(background, &error));
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_handles_of_one_name_keep_their_own_scopes),
        cmocka_unit_test(test_the_scope_holds_in_a_child_coroutine),
        cmocka_unit_test(test_background_work_is_not_held_to_the_id_that_a_client_named),
    };
    testing_main(tests);
}
