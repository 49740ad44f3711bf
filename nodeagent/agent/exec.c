#include "nodeagent/agent/exec.h"

#include <sys/wait.h>

#include "nodeagent/host/link.h"
#include "proto/limits.h"

/* init holds one frame of input in the sandbox's memory. */
#define STDIN_FRAME_BYTES (64 * KIB)

typedef struct {
    RpcCall *call;
    Link *link;
} Relay;

static gboolean send_stdin(Link *link, Binary data)
{
    for (size_t sent = 0; sent < data.len; sent += STDIN_FRAME_BYTES)
        if (!link_send(link, WIRE_STDIN,
                       (Binary){ MIN(data.len - sent, STDIN_FRAME_BYTES), data.data + sent }, NO_BINARY,
                       NULL))
            return FALSE;
    return TRUE;
}

static void relay_stdin(void *arg)
{
    const Relay *relay = arg;
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) error = NULL;
        const Cluster__NodeExecRequest *message = rpc_receive(relay->call, arena, &error);
        if (!message && !error)
            link_send(relay->link, WIRE_STDIN_END, NO_BINARY, NO_BINARY, NULL);
        if (!message || !message->request ||
            message->request->message_case != API__EXEC_REQUEST__MESSAGE_STDIN ||
            !send_stdin(relay->link, message->request->stdin))
            return;
    }
}

static gboolean send_exit(RpcCall *call, const LinkFrame *frame, GError **error)
{
    WireExit wire;
    if (!link_unpack(frame, WIRE_EXIT, &wire, sizeof wire, error))
        return FALSE;
    Api__ExecExit exit = API__EXEC_EXIT__INIT;
    exit.status =
        WIFSIGNALED(wire.wait_status) ? 128 + WTERMSIG(wire.wait_status) : WEXITSTATUS(wire.wait_status);
    exit.timed_out = wire.kill_reason == WIRE_KILLED_AT_TIMEOUT;
    Api__ExecResponse response = API__EXEC_RESPONSE__INIT;
    response.message_case = API__EXEC_RESPONSE__MESSAGE_EXIT;
    response.exit = &exit;
    return rpc_reply(call, &response);
}

static gboolean relay_output(const Relay *relay, GError **error)
{
    Api__ExecResponse response = API__EXEC_RESPONSE__INIT;
    response.message_case = API__EXEC_RESPONSE__MESSAGE_STARTED;
    response.started = TRUE;
    for (LinkFrame frame;
         rpc_send(relay->call, &response, error) && link_receive(relay->link, FOREVER, &frame, error);) {
        if (frame.type != WIRE_STDOUT && frame.type != WIRE_STDERR)
            return send_exit(relay->call, &frame, error);
        response.message_case = frame.type == WIRE_STDOUT ? API__EXEC_RESPONSE__MESSAGE_STDOUT
                                                          : API__EXEC_RESPONSE__MESSAGE_STDERR;
        response.stdout = frame.body; /* The two share a union. */
    }
    return FALSE;
}

typedef struct {
    Link *link;
    int32_t pid;
    GError **error;
} Starting;

static void await_pid(void *arg)
{
    Starting *starting = arg;
    LinkFrame frame;
    if (link_receive(starting->link, FOREVER, &frame, starting->error))
        link_unpack(&frame, WIRE_STARTED, &starting->pid, sizeof starting->pid, starting->error);
}

gboolean exec_run(RpcCall *call, const Instance *instance, const Api__ExecStart *start, GError **error)
{
    g_autoptr(Link) link = link_open(instance->folder, error);
    if (!link || !link_run(link, WIRE_RUN_COMMAND, instance->assignment, start->command, start->n_command,
                           start->timeout_ms, error))
        return FALSE;
    /* Out of reach of the call's cancellation, which needs the pid. */
    Starting starting = { link, 0, error };
    coro_join(coro_start(await_pid, &starting));
    if (*error)
        return FALSE;

    Relay relay = { call, link };
    g_autoptr(Coro) input = coro_start(relay_stdin, &relay);
    if (relay_output(&relay, error))
        return TRUE;
    if (starting.pid > 0)
        link_kill(instance->folder, (WireKill){ starting.pid });
    return FALSE;
}
