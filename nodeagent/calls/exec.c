#include <signal.h>

#include "nodeagent/calls/call.h"
#include "proto/limits.h"

/* init holds one frame of input in the sandbox's memory. */
#define STDIN_FRAME_BYTES (64 * KIB)

typedef struct {
    const SandboxCall *call;
    Link *link;
    WireStarted started;
    Coro *handler;
    GError *error; /* The error of the coroutine that runs beside the handler. */
} Relay;

static gboolean send_stdin(Link *link, Binary data)
{
    for (size_t sent = 0; sent < data.len; sent += STDIN_FRAME_BYTES) {
        g_autoptr(GError) ignored = NULL;
        if (!link_send(link, WIRE_STDIN,
                       (Binary){ MIN(data.len - sent, STDIN_FRAME_BYTES), data.data + sent }, NO_BINARY,
                       &ignored))
            return FALSE;
    }
    return TRUE;
}

/* If the sandbox takes no more, the handler hears why. */
static gboolean pass_on(Relay *relay, const Api__ExecRequest *request)
{
    if (request->message_case == API__EXEC_REQUEST__MESSAGE_STDIN)
        return send_stdin(relay->link, request->stdin);
    g_autoptr(GError) ignored = NULL;
    if (request->message_case == API__EXEC_REQUEST__MESSAGE_END_STDIN)
        return link_send(relay->link, WIRE_STDIN_END, NO_BINARY, NO_BINARY, &ignored);
    if (request->message_case == API__EXEC_REQUEST__MESSAGE_RESIZE) {
        WireSize size = terminal_size_of(request->resize);
        return link_send(relay->link, WIRE_RESIZE, binary_of(size), NO_BINARY, &ignored);
    }
    coro_cancel(relay->handler);
    return fail(&relay->error, ERR_INVALID, "only stdin, its end and a size may follow the first message");
}

static void relay_input(void *arg)
{
    Relay *relay = arg;
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) error = NULL;
        const Api__ExecRequest *request = call_receive(relay->call, arena, &error);
        g_autoptr(GError) ignored = NULL;
        if (!request && !error && !(relay->started.flags & WIRE_DETACHED))
            link_send(relay->link, WIRE_STDIN_END, NO_BINARY, NO_BINARY, &ignored);
        if (!request || !pass_on(relay, request))
            return;
    }
}

static gboolean send_exit(const Relay *relay, const LinkFrame *frame, Api__ExecResponse response,
                          GError **error)
{
    const SandboxCall *call = relay->call;
    WireExit wire;
    if (!link_unpack(frame, WIRE_EXIT, &wire, sizeof wire, error))
        return FALSE;
    Api__ExecExit exit = exit_convert(wire, !(relay->started.flags & WIRE_DETACHED), call->sandbox);
    response.message_case = API__EXEC_RESPONSE__MESSAGE_EXIT;
    response.exit = &exit;
    return call_reply(call, &response);
}

static gboolean relay_output(const Relay *relay, char *id, GError **error)
{
    Api__ExecResponse response = API__EXEC_RESPONSE__INIT;
    response.message_case = API__EXEC_RESPONSE__MESSAGE_STARTED;
    response.started = TRUE;
    response.id = id;
    response.has_terminal = (relay->started.flags & WIRE_TERMINAL) != 0;
    uint64_t offset = response.offset = relay->started.offset;
    for (LinkFrame frame;
         call_send(relay->call, &response, error) && link_receive(relay->link, FOREVER, &frame, error);
         offset += frame.body.len) {
        response = (Api__ExecResponse)API__EXEC_RESPONSE__INIT;
        response.offset = offset;
        if (frame.type != WIRE_STDOUT && frame.type != WIRE_STDERR)
            return send_exit(relay, &frame, response, error);
        response.message_case = frame.type == WIRE_STDOUT ? API__EXEC_RESPONSE__MESSAGE_STDOUT
                                                          : API__EXEC_RESPONSE__MESSAGE_STDERR;
        response.stdout = frame.body; /* The two share a union. */
    }
    return FALSE;
}

static void await_start(void *arg)
{
    Relay *relay = arg;
    LinkFrame frame;
    if (link_receive(relay->link, FOREVER, &frame, &relay->error))
        link_unpack(&frame, WIRE_STARTED, &relay->started, sizeof relay->started, &relay->error);
}

static gboolean send_request(const SandboxCall *call, Link *link, const Api__ExecRequest *request,
                             GError **error)
{
    if (request->message_case == API__EXEC_REQUEST__MESSAGE_START)
        return command_send(link, WIRE_RUN_COMMAND, 0, request->start, call->assignment, call->sandbox,
                            error);
    WireAttach attach = { "", request->attach->from_case ? MIN(request->attach->offset, WIRE_OLDEST - 1)
                                                         : WIRE_OLDEST };
    g_strlcpy(attach.id, request->attach->id, sizeof attach.id);
    return link_send(link, WIRE_ATTACH_COMMAND, binary_of(attach), NO_BINARY, error);
}

static Link *send_signal(const SandboxCall *call, const char *id, int signal, GError **error)
{
    WireSignal order = { "", signal };
    g_strlcpy(order.id, id, sizeof order.id);
    return link_ask(call->folder, WIRE_SIGNAL_COMMAND, binary_of(order), error);
}

CALL_HANDLER(call_exec)
{
    const Api__ExecRequest *request = first;
    gboolean starts = request->message_case == API__EXEC_REQUEST__MESSAGE_START;
    if (!starts && request->message_case != API__EXEC_REQUEST__MESSAGE_ATTACH)
        return fail(error, ERR_INVALID, "the first message must be `start` or `attach`");
    char *id = starts ? request->start->id : request->attach->id;
    g_autoptr(Link) link = link_open(call->folder, error);
    if (!link || !send_request(call, link, request, error))
        return FALSE;
    call->may_leave_command = starts && request->start->detached;
    /* Out of reach of the call's cancellation, whose kill must not come first. */
    Relay relay = { .call = call, .link = link, .handler = coro_self() };
    coro_join(coro_start(await_start, &relay));
    if (relay.error) {
        g_propagate_error(error, relay.error);
        return FALSE;
    }

    Coro *input = coro_start(relay_input, &relay);
    gboolean ok = relay_output(&relay, id, error);
    if (!ok && starts && !request->start->detached) {
        g_autoptr(GError) ignored = NULL;
        g_autoptr(Link) order = send_signal(call, id, SIGKILL, &ignored);
    }
    coro_stop(input);
    g_autoptr(GError) input_error = relay.error;
    if (ok || !input_error)
        return ok;
    g_clear_error(error);
    return fail_with(error, input_error);
}

CALL_HANDLER(call_kill_command)
{
    const Api__KillCommandRequest *request = first;
    g_autoptr(Link) link =
        send_signal(call, request->id, request->signal ? (int)request->signal : SIGKILL, error);
    LinkFrame frame;
    if (!link || !link_receive(link, FOREVER, &frame, error) ||
        !link_unpack(&frame, WIRE_END, NULL, 0, error))
        return FALSE;
    Api__KillCommandResponse response = API__KILL_COMMAND_RESPONSE__INIT;
    response.had_ended = frame.body.len > 0;
    return call_reply(call, &response);
}
