/* The wrapper over real TLS connections on loopback. The handlers borrow four methods of the API. */
#include "common/crypto/pki.h"
#include "common/loop/sync.h"
#include "common/rpc/rpc.h"
#include "common/testing/testing.h"
#include "proto/limits.h"
#include "torpor/v1/api.pb-c.h"

#define FLOOD_MESSAGES 2000

static struct {
    char *endpoint;
    RpcChannel *channel;
    size_t flooded;
    int cancelled_handlers;
    Cond changed;
} fixture;

static gboolean note_cancellation(GError **error)
{
    fixture.cancelled_handlers++;
    cond_broadcast(&fixture.changed);
    return coro_check(error);
}

static gboolean greet(RpcCall *call, void *unused, GError **error)
{
    const Api__GetRunnerRequest *request = rpc_request(call);
    if (g_str_equal(request->name, "missing"))
        return fail(error, ERR_NOT_FOUND, "nobody is called “missing”");
    if (g_str_equal(request->name, "slow") && !coro_sleep(1000000))
        return note_cancellation(error);
    Api__Runner runner = API__RUNNER__INIT;
    runner.name = request->name;
    runner.owner = (char *)rpc_caller(call);
    return rpc_reply(call, &runner);
}

static gboolean flood(RpcCall *call, void *unused, GError **error)
{
    g_autofree char *filler = g_strnfill(64 * KIB, 'x');
    Api__ReadLogResponse response = API__READ_LOG_RESPONSE__INIT;
    response.runner_id = filler;
    for (fixture.flooded = 0; fixture.flooded < FLOOD_MESSAGES; response.next_seq = ++fixture.flooded)
        if (!rpc_send(call, &response, error))
            return FALSE;
    return fail(error, ERR_ABORTED, "after the last message");
}

static gboolean count_bytes(RpcCall *call, void *unused, GError **error)
{
    Api__Code code = API__CODE__INIT;
    for (const Api__PushCodeRequest *part; (part = rpc_receive(call, rpc_arena(call), error));)
        code.size_bytes += part->data.len;
    return !*error && rpc_reply(call, &code);
}

static gboolean echo(RpcCall *call, void *unused, GError **error)
{
    Api__ExecResponse response = API__EXEC_RESPONSE__INIT;
    response.message_case = API__EXEC_RESPONSE__MESSAGE_STDOUT;
    for (const Api__ExecRequest *request; (request = rpc_receive(call, rpc_arena(call), error));) {
        response.stdout = request->stdin;
        if (!rpc_send(call, &response, error))
            break;
    }
    g_clear_error(error);
    return coro_sleep(1000000) || note_cancellation(error);
}

static char *authenticate(RpcCall *call, void *unused, GError **error)
{
    if (g_str_equal(rpc_token(call), "open"))
        return g_strdup(rpc_peer_name(call));
    error_set(error, ERR_UNAUTHENTICATED, "wrong token");
    return NULL;
}

static RpcTls *make_identity(const char *authority, const char *name)
{
    Arena *arena = testing_arena();
    const char *ca = testing_path(authority), *path = testing_path(name);
    RpcTls *tls = arena_alloc(arena, sizeof *tls);
    assert_ok(pki_issue(ca, path, name, "IP:127.0.0.1", &error));
    assert_ok(rpc_tls_load(tls, arena, testing_path("ca.crt"), arena_printf(arena, "%s.crt", path),
                           arena_printf(arena, "%s.key", path), &error));
    return tls;
}

static RpcChannel *connect_with(const RpcTls *tls, const char *token, const char *server_name)
{
    return rpc_channel_new(&(RpcChannelOptions){ .service = &api__torpor__descriptor,
                                                 .endpoints = &fixture.endpoint,
                                                 .endpoint_count = 1,
                                                 .tls = tls,
                                                 .server_name = server_name,
                                                 .token = token });
}

static Api__Runner *call_greet(RpcChannel *channel, const char *name, int64_t timeout_ms, GError **error)
{
    Api__GetRunnerRequest request = API__GET_RUNNER_REQUEST__INIT;
    request.name = (char *)name;
    return rpc_call(channel, "GetRunner", &request, timeout_ms, testing_arena(), error);
}

static void await_cancelled_handlers(int count)
{
    int64_t deadline = deadline_in(20000);
    while (fixture.cancelled_handlers < count)
        assert_true(cond_wait(&fixture.changed, deadline));
}

static int serve(void **state)
{
    static const RpcRoute routes[] = {
        { "GetRunner", greet },
        { "ReadLog", flood },
        { "PushCode", count_bytes, TRUE },
        { "Exec", echo, TRUE },
        { NULL },
    };
    fixture.cancelled_handlers = 0;
    if (fixture.channel)
        return 0;
    assert_ok(pki_make_authority(testing_path("ca"), "ca", &error));
    RpcServerOptions options = { .address = "127.0.0.1:0",
                                 .tls = make_identity("ca", "server"),
                                 .mutual = TRUE,
                                 .service = &api__torpor__descriptor,
                                 .routes = routes,
                                 .authenticate = authenticate };
    RpcServer *server = rpc_serve(&options, unexpected_error());
    options.address = fixture.endpoint = g_strdup_printf("127.0.0.1:%d", rpc_server_port(server));
    assert_fails(rpc_serve(&options, &error), ERR_UNAVAILABLE, "the port is taken");
    fixture.channel = connect_with(make_identity("ca", "alice"), "open", NULL);
    return 0;
}

static void test_unary_call_carries_identity_and_errors(void **state)
{
    assert_string_equal(call_greet(fixture.channel, "x", 0, unexpected_error())->owner, "alice");
    assert_fails(call_greet(fixture.channel, "missing", 0, &error), ERR_NOT_FOUND,
                 "nobody is called “missing”");
    Api__ListNodesRequest request = API__LIST_NODES_REQUEST__INIT;
    assert_fails(rpc_call(fixture.channel, "ListNodes", &request, 0, testing_arena(), &error),
                 ERR_UNIMPLEMENTED, "no such method");
}

static void test_deadline_ends_the_call_and_its_handler(void **state)
{
    assert_ok(call_greet(fixture.channel, "connect first", 0, &error));
    assert_fails(call_greet(fixture.channel, "slow", 500, &error), ERR_TIMEOUT, "");
    await_cancelled_handlers(1);
}

static void test_slow_reader_holds_the_writer_back_and_misses_nothing(void **state)
{
    Api__ReadLogRequest request = API__READ_LOG_REQUEST__INIT;
    g_autoptr(RpcCall) call = rpc_open(fixture.channel, "ReadLog", &request, 0);
    size_t before;
    do {
        before = fixture.flooded;
        coro_sleep(200);
    } while (!before || fixture.flooded != before);
    assert_true(fixture.flooded < FLOOD_MESSAGES / 2);

    for (size_t i = 0; i < FLOOD_MESSAGES; i++) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ReadLogResponse *response = rpc_receive(call, arena, unexpected_error());
        assert_non_null(response);
        assert_int_equal(response->next_seq, i);
    }
    assert_fails(rpc_receive(call, testing_arena(), &error), ERR_ABORTED, "after the last message");
}

static void test_client_stream_ends_in_one_reply(void **state)
{
    g_autoptr(RpcCall) call = rpc_open(fixture.channel, "PushCode", NULL, 0);
    Api__PushCodeRequest part = API__PUSH_CODE_REQUEST__INIT;
    part.data = binary_from_string("12345");
    for (int i = 0; i < 3; i++)
        assert_ok(rpc_send(call, &part, &error));
    rpc_close_send(call);
    assert_int_equal(((Api__Code *)rpc_receive(call, testing_arena(), unexpected_error()))->size_bytes, 15);
    assert_ok(!rpc_receive(call, testing_arena(), &error));
}

static void test_freeing_a_two_way_call_cancels_its_handler(void **state)
{
    RpcCall *call = rpc_open(fixture.channel, "Exec", NULL, 0);
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_STDIN;
    request.stdin = binary_from_string("ping");
    for (int i = 0; i < 3; i++) {
        assert_ok(rpc_send(call, &request, &error));
        assert_memory_equal(
            ((Api__ExecResponse *)rpc_receive(call, testing_arena(), unexpected_error()))->stdout.data,
            "ping", 4);
    }
    assert_int_equal(fixture.cancelled_handlers, 0);
    rpc_call_free(call);
    await_cancelled_handlers(1);
}

static void test_strangers_are_refused(void **state)
{
    assert_ok(pki_make_authority(testing_path("other"), "other", &error));
    const RpcTls *known = make_identity("ca", "bob");
    g_autoptr(RpcChannel) wrong_token = connect_with(known, "guess", NULL);
    g_autoptr(RpcChannel) wrong_server = connect_with(known, "open", "someone.else");
    g_autoptr(RpcChannel) wrong_authority = connect_with(make_identity("other", "eve"), "open", NULL);
    g_autoptr(RpcChannel) no_certificate = connect_with(&(RpcTls){ .ca = known->ca }, "open", NULL);
    assert_fails(call_greet(wrong_token, "x", 0, &error), ERR_UNAUTHENTICATED, "wrong token");
    assert_fails(call_greet(wrong_server, "x", 0, &error), ERR_UNAVAILABLE, fixture.endpoint);
    assert_fails(call_greet(wrong_authority, "x", 0, &error), ERR_UNAVAILABLE, fixture.endpoint);
    assert_fails(call_greet(no_certificate, "x", 0, &error), ERR_UNAVAILABLE, fixture.endpoint);
}

static void test_channel_moves_on_from_a_dead_endpoint(void **state)
{
    char *endpoints[] = { "127.0.0.1:1", fixture.endpoint };
    g_autoptr(RpcChannel) channel = rpc_channel_new(&(RpcChannelOptions){ .service = &api__torpor__descriptor,
                                                                          .endpoints = endpoints,
                                                                          .endpoint_count = 2,
                                                                          .tls = make_identity("ca", "carol"),
                                                                          .server_name = NULL,
                                                                          .token = "open" });
    assert_fails(call_greet(channel, "x", 0, &error), ERR_UNAVAILABLE, "127.0.0.1:1");
    assert_ok(call_greet(channel, "x", 0, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_unary_call_carries_identity_and_errors, serve),
        cmocka_unit_test_setup(test_deadline_ends_the_call_and_its_handler, serve),
        cmocka_unit_test_setup(test_slow_reader_holds_the_writer_back_and_misses_nothing, serve),
        cmocka_unit_test_setup(test_client_stream_ends_in_one_reply, serve),
        cmocka_unit_test_setup(test_freeing_a_two_way_call_cancels_its_handler, serve),
        cmocka_unit_test_setup(test_strangers_are_refused, serve),
        cmocka_unit_test_setup(test_channel_moves_on_from_a_dead_endpoint, serve),
    };
    testing_main(tests);
}
