/* The port for nodes, over real TLS on loopback. In place of etcd there is one runner, with one input. */
#include "common/crypto/pki.h"
#include "common/testing/testing.h"
#include "scheduler/etcd/mirror.h"
#include "scheduler/server/internal_api/uplink.h"
#include "scheduler/state/cluster/continuity.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/handle.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define NODE "node-1"

static const Config__Scheduler config = CONFIG__SCHEDULER__INIT;
static SchedulerContext context = { .config = &config };
static Mirror nodes, actives;
static RpcChannel *channel;

typeof(etcd_read) __wrap_etcd_read;
typeof(etcd_get) __wrap_etcd_get;
typeof(etcd_lease_renew) __wrap_etcd_lease_renew;
typeof(mirror_start) __wrap_mirror_start;
typeof(continuity_describe) __wrap_continuity_describe;

gboolean __wrap_etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                          GError **error)
{
    Stored__Runner runner = STORED__RUNNER__INIT;
    Stored__Mailbox mailbox = STORED__MAILBOX__INIT;
    runner.version = mailbox.version = FORMAT_VERSION;
    runner.state = STATE_RUNNING;
    runner.node = NODE;
    mailbox.last_input = 1;
    for (size_t i = 0; i < count; i++) {
        g_autoptr(GBytes) value =
            message_encode(g_str_has_prefix(ranges[i].from, KEYS_RUNNERS) ? &runner.base : &mailbox.base);
        EtcdPair pair = { .key = ranges[i].from, .value = binary_keep(arena, value), .revision = 1 };
        pages[i] = (EtcdPage){ .pairs = arena_copy(arena, &pair, sizeof pair), .count = 1, .revision = 1 };
    }
    return TRUE;
}

void *__wrap_etcd_get(Etcd *etcd, const char *key, const MessageType *type, Arena *arena, GError **error)
{
    g_assert(type == &stored__input__descriptor);
    Stored__Input *input = message_new(arena, type);
    input->payload = message_new(arena, &stored__payload__descriptor);
    return input;
}

gboolean __wrap_etcd_lease_renew(Etcd *etcd, int64_t lease, GError **error)
{
    return TRUE;
}

void __wrap_mirror_start(Etcd *etcd, const Mirror *mirror)
{
    if (g_str_equal(mirror->prefix, KEYS_FLEET))
        nodes = *mirror;
    if (g_str_equal(mirror->prefix, KEYS_ACTIVE))
        actives = *mirror;
}

Stored__Identity *__wrap_continuity_describe(const SchedulerContext *unused, Arena *arena)
{
    return message_new(arena, &stored__identity__descriptor);
}

static char *authenticate(RpcCall *call, void *unused, GError **error)
{
    return g_strdup(NODE);
}

static void serve(void)
{
    static RpcTls tls;
    if (channel)
        return;
    runner_handles_follow(&context);
    context.fleet = fleet_follow(NULL, NULL);
    assert_ok(pki_make_authority(testing_path("ca"), "ca", &error));
    assert_ok(pki_issue(testing_path("ca"), testing_path("own"), "own", "IP:127.0.0.1", &error));
    assert_ok(rpc_tls_load(&tls, testing_arena(), testing_path("ca.crt"), testing_path("own.crt"),
                           testing_path("own.key"), &error));
    RpcServerOptions options = { .address = "127.0.0.1:0",
                                 .tls = &tls,
                                 .mutual = TRUE,
                                 .service = &cluster__uplink__descriptor,
                                 .routes = uplink_routes,
                                 .context = &context,
                                 .authenticate = authenticate };
    char *endpoint = arena_printf(testing_arena(), "127.0.0.1:%d",
                                  rpc_server_port(rpc_serve(&options, testing_ignored())));
    channel = rpc_channel_new(&(RpcChannelOptions){
        .service = &cluster__uplink__descriptor, .endpoints = &endpoint, .endpoint_count = 1, .tls = &tls });
}

static RpcCall *watch(void)
{
    Cluster__Instance instance = CLUSTER__INSTANCE__INIT;
    instance.tenant = instance.name = "r";
    Cluster__WatchInboxRequest request = CLUSTER__WATCH_INBOX_REQUEST__INIT;
    request.instance = &instance;
    return rpc_open(channel, "WatchInbox", &request, 0);
}

static gboolean is_served(RpcCall *call, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    return rpc_receive(call, arena, error) != NULL;
}

static void test_awake_runners_leave_room_for_heartbeats(void **state)
{
    static RpcCall *watches[RPC_LIMIT_CALLS];
    serve();
    RpcCall **served = NULL;
    for (size_t i = 0; i < RPC_LIMIT_CALLS; i++)
        watches[i] = watch();
    for (size_t i = 0; i < RPC_LIMIT_CALLS; i++) {
        g_autoptr(GError) refusal = NULL;
        served = is_served(watches[i], &refusal) ? &watches[i] : served;
    }

    Cluster__HeartbeatRequest heartbeat = CLUSTER__HEARTBEAT_REQUEST__INIT;
    heartbeat.node = &(Stored__Node)STORED__NODE__INIT;
    heartbeat.lease = 1;
    assert_ok(rpc_call(channel, "Heartbeat", &heartbeat, 0, testing_arena(), &error));
    g_autoptr(RpcCall) extra = watch();
    assert_fails(is_served(extra, &error), ERR_UNAVAILABLE, "awake runners");

    assert_non_null(served);
    int64_t deadline = deadline_in(60000);
    for (gboolean has_room = FALSE; !has_room; assert_false(deadline_passed(deadline))) {
        g_autoptr(GError) refusal = NULL;
        rpc_call_free(*served);
        has_room = is_served(*served = watch(), &refusal);
    }

    for (size_t i = 0; i < RPC_LIMIT_CALLS; i++)
        rpc_call_free(watches[i]);
    while (g_hash_table_size(context.runner_caches) && coro_sleep(10))
        assert_false(deadline_passed(deadline));
}

static void mirror_record(const Mirror *mirror, const char *key, const void *record)
{
    g_autoptr(GBytes) value = message_encode(record);
    mirror->changed(mirror->context,
                    &(EtcdPair){ .key = key, .value = binary_keep(testing_arena(), value), .revision = 1 });
}

static uint64_t digest_after(Cluster__HeartbeatRequest request)
{
    const Cluster__HeartbeatResponse *response = NULL;
    assert_ok(response = rpc_call(channel, "Heartbeat", &request, 0, testing_arena(), &error));
    return response->digest;
}

static void test_a_digest_stands_only_while_the_instances_do(void **state)
{
    serve();
    Stored__Node node = STORED__NODE__INIT;
    node.version = FORMAT_VERSION;
    mirror_record(&nodes, KEYS_NODES NODE, &node);
    Api__Resources resources = API__RESOURCES__INIT;
    Api__Template spec = API__TEMPLATE__INIT;
    spec.resources = &resources;
    Stored__Runner runner = STORED__RUNNER__INIT;
    Cluster__Instance instance = CLUSTER__INSTANCE__INIT;
    runner.version = FORMAT_VERSION;
    runner.spec = &spec;
    runner.state = STATE_RUNNING;
    runner.node = NODE;
    instance.tenant = instance.name = instance.id = runner.tenant = runner.name = runner.id = "r";
    instance.epoch = runner.epoch = 1;
    mirror_record(&actives, KEYS_ACTIVE "r/r", &runner);

    Cluster__HeartbeatRequest brief = CLUSTER__HEARTBEAT_REQUEST__INIT;
    brief.node = &node;
    brief.lease = 1;
    assert_int_equal(digest_after(brief), 0);
    Cluster__HeartbeatRequest full = brief;
    message_append(testing_arena(), &full, instances, &instance);
    assert_int_not_equal(brief.digest = digest_after(full), 0);

    Stored__Runner changed[] = { runner, runner, runner, runner };
    changed[0].epoch++;
    changed[1].egress_version++;
    changed[2].id = "other";
    changed[3].node = "other";
    runner.frozen = TRUE;
    for (size_t i = 0; i < G_N_ELEMENTS(changed); i++) {
        mirror_record(&actives, KEYS_ACTIVE "r/r", &changed[i]);
        assert_int_equal(digest_after(brief), 0);
        mirror_record(&actives, KEYS_ACTIVE "r/r", &runner);
        assert_int_equal(digest_after(brief), brief.digest);
    }
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_awake_runners_leave_room_for_heartbeats),
        cmocka_unit_test(test_a_digest_stands_only_while_the_instances_do),
    };
    testing_main(tests);
}
