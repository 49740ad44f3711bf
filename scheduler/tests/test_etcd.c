/* Against a real etcd, which ignores a field with a wrong number: each field that the client sends must show
 * its effect.
 */
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/loop/sync.h"
#include "common/testing/testing.h"
#include "scheduler/etcd/mirror.h"
#include "scheduler/etcd/prefix_watch.h"
#include "scheduler/etcd/txn.h"
#include "torpor/stored/v1/records.pb-c.h"

static Etcd *etcd;
static GPid server;

static char *unused_url(void)
{
    struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    socklen_t length = sizeof address;
    auto_fd fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_return_code(bind(fd, (struct sockaddr *)&address, length), errno);
    assert_return_code(getsockname(fd, (struct sockaddr *)&address, &length), errno);
    return arena_printf(testing_arena(), "http://127.0.0.1:%d", ntohs(address.sin_port));
}

static void die_with_parent(void *unused)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static EtcdPage read_range(EtcdRange range)
{
    EtcdPage page;
    assert_ok(etcd_read(etcd, &range, 1, testing_arena(), &page, &error));
    return page;
}

static void add_put(Txn *txn, const char *key, int64_t lease)
{
    Stored__Lease record = STORED__LEASE__INIT;
    record.version = FORMAT_VERSION;
    record.holder = (char *)key;
    txn_put(txn, key, &record, lease);
}

static int64_t put_if(const char *key, int64_t revision, int64_t lease, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, key, revision);
    add_put(txn, key, lease);
    return txn_commit_grouped(txn, etcd, error);
}

static void test_a_dead_endpoint_is_passed_over(void **state)
{
    static char *endpoints[2];
    static Config__Etcd config = CONFIG__ETCD__INIT;
    endpoints[0] = unused_url();
    endpoints[1] = unused_url();
    config.endpoints = endpoints;
    config.n_endpoints = 2;
    etcd = etcd_new(&config);
    assert_fails(etcd_lease_grant(etcd, 60, &error), ERR_UNAVAILABLE, "etcd: call 127.0.0.1");
    assert_false(etcd_is_reachable(etcd));

    char *argv[] = { "etcd",
                     "--data-dir",
                     testing_path("etcd"),
                     "--listen-client-urls",
                     endpoints[1],
                     "--advertise-client-urls",
                     endpoints[1],
                     "--listen-peer-urls",
                     unused_url(),
                     "--heartbeat-interval=10",
                     "--election-timeout=100",
                     NULL };
    assert_ok(g_spawn_async(NULL, argv, NULL,
                            G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDERR_TO_DEV_NULL,
                            die_with_parent, NULL, &server, &error));
    for (int64_t deadline = deadline_in(30000); !etcd_lease_grant(etcd, 60, testing_ignored());
         coro_sleep(20))
        assert_false(deadline_passed(deadline));
    assert_true(etcd_is_reachable(etcd));
}

static void test_a_write_lands_only_on_the_revision_it_read(void **state)
{
    int64_t first = put_if("cas", 0, 0, testing_ignored());
    assert_true(first > 0);
    assert_fails(put_if("cas", 0, 0, &error), ERR_ABORTED, "came first");
    assert_fails(put_if("cas", first + 1, 0, &error), ERR_ABORTED, "came first");
    assert_ok(put_if("cas", first, 0, &error));
    assert_fails(put_if("cas", first, 0, &error), ERR_ABORTED, "came first");
}

static gboolean write_one(void *revisions, size_t index, GError **error)
{
    g_autofree char *key = g_strdup_printf("many/%04zu", index);
    ((int64_t *)revisions)[index] = put_if(key, index % 10 ? 0 : 1, 0, testing_ignored());
    return TRUE;
}

static void test_grouped_writes_succeed_or_fail_by_themselves(void **state)
{
    int64_t revisions[1000], before = read_range((EtcdRange){ "x" }).revision;
    assert_ok(parallel_for(1000, 200, write_one, revisions, &error));
    for (int i = 0; i < 1000; i++)
        assert_int_equal(revisions[i] != 0, i % 10 != 0);
    EtcdPage page = read_range((EtcdRange){ "many/", "many0" });
    assert_int_equal(page.count, 900);
    assert_in_range(page.revision - before, 1, 200);
}

static void test_ranges_are_limited_ordered_and_pinned(void **state)
{
    EtcdPage page = read_range((EtcdRange){ "many/", "many0", 2, .descending = TRUE });
    assert_true(page.count == 2 && page.more);
    assert_string_equal(page.pairs[0].key, "many/0999");

    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, "many/0900", "many0");
    int64_t revision = txn_commit(txn, etcd, testing_ignored());
    EtcdRange pinned = { "many/", "many0", .revision = page.revision };
    assert_int_equal(read_range((EtcdRange){ "many/", "many0" }).count, 810);
    assert_int_equal(read_range(pinned).count, 900);
    assert_ok(etcd_compact(etcd, revision, &error));
    assert_fails(etcd_read(etcd, &pinned, 1, testing_arena(), &page, &error), ERR_PRECONDITION, "compacted");
}

static gboolean read_one(void *unused, size_t index, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *key = arena_printf(arena, "many/%04zu", index);
    const Stored__Lease *record = etcd_get(etcd, key, &stored__lease__descriptor, arena, error);
    return !*error && (g_strcmp0(record ? record->holder : NULL, index % 10 ? key : NULL) == 0 ||
                       fail(error, ERR_INTERNAL, "%s has another's answer", key));
}

static void test_reads_that_share_a_request_get_their_own_answers(void **state)
{
    assert_ok(parallel_for(900, 300, read_one, NULL, &error));
}

static void test_a_range_can_be_read_in_the_order_of_its_changes(void **state)
{
    int64_t first = put_if("order/a", 0, 0, testing_ignored());
    assert_ok(put_if("order/c", 0, 0, &error) && put_if("order/b", 0, 0, &error));
    EtcdPage page = read_range((EtcdRange){ "order/", "order0", .changed_from = first + 1 });
    assert_true(page.count == 2 && page.total == 3);
    assert_string_equal(page.pairs[0].key, "order/c");
}

static gboolean count_up_to_ten(void *landed, size_t index, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    txn_require_writes_at_most(txn, "counter", 9);
    add_put(txn, "counter", 0);
    if (txn_commit_grouped(txn, etcd, testing_ignored()))
        ++*(int *)landed;
    return TRUE;
}

static void test_a_condition_can_bound_the_writes_of_a_key(void **state)
{
    int landed = 0;
    assert_ok(parallel_for(30, 30, count_up_to_ten, &landed, &error));
    assert_int_equal(landed, 10);
    assert_int_equal(read_range((EtcdRange){ .from = "counter" }).pairs->writes, 10);
}

static void test_a_response_may_be_larger_than_a_message_of_torpor(void **state)
{
    Stored__Lease record = STORED__LEASE__INIT;
    record.holder = arena_take(testing_arena(), g_strnfill(1 << 20, 'x'));
    for (int i = 0; i < 5; i++) {
        g_autoptr(Txn) txn = txn_new();
        txn_put(txn, arena_printf(testing_arena(), "large/%d", i), &record, 0);
        assert_ok(txn_commit(txn, etcd, &error));
    }
    assert_int_equal(read_range((EtcdRange){ "large/", "large0" }).count, 5);
}

static GHashTable *mirrored;

static void on_reset(void *unused, int64_t revision)
{
    g_hash_table_remove_all(mirrored);
}

static void on_changed(void *unused, const EtcdPair *pair)
{
    if (pair->value.len)
        g_hash_table_add(mirrored, g_strdup(pair->key));
    else
        g_hash_table_remove(mirrored, pair->key);
}

static void await_mirrored(guint count)
{
    for (int64_t deadline = deadline_in(20000); g_hash_table_size(mirrored) != count; coro_sleep(10))
        assert_false(deadline_passed(deadline));
}

static void test_a_mirror_has_every_page_and_sees_a_lease_expire(void **state)
{
    mirrored = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    mirror_start(etcd, &(Mirror){ .prefix = "many/", .reset = on_reset, .changed = on_changed });
    assert_int_equal(g_hash_table_size(mirrored), 810);
    int64_t lease = etcd_lease_grant(etcd, 2, testing_ignored());
    assert_ok(put_if("many/leased", 0, lease, &error) && etcd_lease_renew(etcd, lease, &error));
    await_mirrored(811);
    await_mirrored(810);
    assert_fails(etcd_lease_renew(etcd, lease, &error), ERR_NOT_FOUND, "expired");
}

static void test_a_prefix_watch_notices_the_first_key(void **state)
{
    assert_true(prefix_watch_may_have_keys(prefix_watch_start(etcd, "many/")));
    PrefixWatch *prefix_watch = prefix_watch_start(etcd, "none/");
    assert_false(prefix_watch_may_have_keys(prefix_watch));
    assert_ok(put_if("none/first", 0, 0, &error));
    for (int64_t deadline = deadline_in(20000); !prefix_watch_may_have_keys(prefix_watch); coro_sleep(10))
        assert_false(deadline_passed(deadline));
}

static void test_an_outage_is_transient(void **state)
{
    assert_true(server > 0);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    assert_fails(put_if("late", 0, 0, &error), ERR_UNAVAILABLE, "etcd: ");
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_dead_endpoint_is_passed_over),
        cmocka_unit_test(test_a_write_lands_only_on_the_revision_it_read),
        cmocka_unit_test(test_grouped_writes_succeed_or_fail_by_themselves),
        cmocka_unit_test(test_ranges_are_limited_ordered_and_pinned),
        cmocka_unit_test(test_reads_that_share_a_request_get_their_own_answers),
        cmocka_unit_test(test_a_range_can_be_read_in_the_order_of_its_changes),
        cmocka_unit_test(test_a_condition_can_bound_the_writes_of_a_key),
        cmocka_unit_test(test_a_response_may_be_larger_than_a_message_of_torpor),
        cmocka_unit_test(test_a_mirror_has_every_page_and_sees_a_lease_expire),
        cmocka_unit_test(test_a_prefix_watch_notices_the_first_key),
        cmocka_unit_test(test_an_outage_is_transient),
    };
    testing_main(tests);
}
