/* What torpor-init answers to the calls that go into a sandbox: all that the agent makes of it is a message
 * that a scheduler accepts. The first byte of an input chooses the call, and the rest is the answer. */
#include "common/base/file.h"
#include "common/loop/socket.h"
#include "fuzz/fuzz.h"
#include "nodeagent/calls/call.h"

#define KEPT_OUTPUT_BYTES 64

static struct {
    Arena *arena;
    Binary answer;
    int init_fd;
} call;

/* ---- In the place of the sandbox and of the scheduler */

typeof(socket_connect) __wrap_socket_connect;
typeof(sandbox_out_of_memory_kills) __wrap_sandbox_out_of_memory_kills;
typeof(rpc_arena) __wrap_rpc_arena;
typeof(rpc_receive) __wrap_rpc_receive;
typeof(rpc_send) __wrap_rpc_send;
typeof(rpc_reply) __wrap_rpc_reply;

int __wrap_socket_connect(const char *folder, const char *name, int type)
{
    int ends[2] = { -1, -1 };
    fd_clear(&call.init_fd);
    if (socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) < 0 ||
        !fd_write_all(ends[1], call.answer.data, call.answer.len) || shutdown(ends[1], SHUT_WR) < 0)
        g_error("cannot queue the answer: %s", g_strerror(errno));
    call.init_fd = ends[1];
    return ends[0];
}

uint64_t __wrap_sandbox_out_of_memory_kills(const Sandbox *sandbox)
{
    return 1;
}

Arena *__wrap_rpc_arena(RpcCall *unused)
{
    return call.arena;
}

void *__wrap_rpc_receive(RpcCall *unused, Arena *arena, GError **error)
{
    return NULL;
}

gboolean __wrap_rpc_reply(RpcCall *unused, const void *message)
{
    fuzz_check_message(message);
    return TRUE;
}

gboolean __wrap_rpc_send(RpcCall *unused, const void *message, GError **error)
{
    return __wrap_rpc_reply(unused, message);
}

/* ---- The calls */

static gboolean serve(const MessageType *type, GError **error)
{
    void *request = message_new(call.arena, type);
    if (type == &api__exec_request__descriptor) {
        Api__ExecRequest *exec = request;
        exec->message_case = API__EXEC_REQUEST__MESSAGE_ATTACH;
        exec->attach = message_new(call.arena, &api__exec_attach__descriptor);
    }
    Stored__Assignment assignment = STORED__ASSIGNMENT__INIT;
    assignment.spec = message_new(call.arena, &api__template__descriptor);
    Cluster__VisitRequest envelope = CLUSTER__VISIT_REQUEST__INIT;
    envelope_put(&envelope, request);
    return call_serve(&(SandboxCall){ .folder = "", .assignment = &assignment }, &envelope, error);
}

static gboolean await_exit(GError **error)
{
    g_autoptr(Link) link = link_open("", error);
    g_autoptr(GByteArray) output = g_byte_array_new();
    WireExit exit;
    gboolean ok = link_await_exit(link, FOREVER, output, KEPT_OUTPUT_BYTES, &exit, error);
    g_assert(output->len <= KEPT_OUTPUT_BYTES);
    return ok;
}

static gboolean receive_failures(GError **error)
{
    g_autoptr(Link) link = link_open("", error);
    Api__ServiceFailure **failures = services_receive_failures(link, call.arena, error);
    for (size_t i = 0; failures && i < LIMIT_SERVICES; i++)
        if (failures[i])
            fuzz_check_message(failures[i]);
    return failures != NULL;
}

static gboolean read_service_states(GError **error)
{
    return services_read_states("", FOREVER, &(ServiceStates){ 0 }, error);
}

static void make_call(void *choice)
{
    static const MessageType *const types[] = {
        &api__exec_request__descriptor,         &api__list_commands_request__descriptor,
        &api__kill_command_request__descriptor, &api__read_file_request__descriptor,
        &api__list_files_request__descriptor,   &api__stat_file_request__descriptor,
        &api__remove_file_request__descriptor,
    };
    static gboolean (*const others[])(GError **) = { await_exit, receive_failures, read_service_states };
    size_t index = *(const uint8_t *)choice % (G_N_ELEMENTS(types) + G_N_ELEMENTS(others));
    g_autoptr(GError) error = NULL;
    gboolean ok = index < G_N_ELEMENTS(types) ? serve(types[index], &error)
                                              : others[index - G_N_ELEMENTS(types)](&error);
    g_assert(ok ? !error : error && g_utf8_validate(error->message, -1, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    g_autoptr(Arena) arena = arena_new();
    call = (typeof(call)){ arena, { size - 1, (uint8_t *)data + 1 }, -1 };
    loop_run(make_call, (void *)data);
    fd_clear(&call.init_fd);
    return 0;
}
