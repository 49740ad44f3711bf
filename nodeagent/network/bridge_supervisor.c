/* Keeps a bridge running, and makes its calls to the schedulers. */
#include <event2/event.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/loop/process.h"
#include "common/loop/socket.h"
#include "nodeagent/network/network_internal.h"

#define START_TIMEOUT_MS 30000
#define STOP_TIMEOUT_MS 3000
#define BORROW_TIMEOUT_MS 15000
#define SCRAPE_TIMEOUT_MS 1000
#define POLL_MS 5

/* The second try goes to the next scheduler. */
static void *call_uplink(const Network *network, const char *method, const void *request, Arena *arena,
                         GError **error)
{
    void *response = rpc_call(network->uplink, method, request, BORROW_TIMEOUT_MS, arena, error);
    if (!error_is(*error, ERR_UNAVAILABLE) || network->config->n_schedulers == 1)
        return response;
    g_clear_error(error);
    return rpc_call(network->uplink, method, request, BORROW_TIMEOUT_MS, arena, error);
}

static gboolean serve_request(void *arg, ChannelRequest *asked, GError **error)
{
    const Network *network = arg;
    const Wire__Packet *request = asked->request;
    switch (request->body_case) {
    case BODY(BORROW):
        asked->answer.body_case = BODY(LOAN);
        return (asked->answer.loan = call_uplink(network, "Borrow", request->borrow, asked->arena, error)) !=
               NULL;
    case BODY(CHARGE):
        return call_uplink(network, "Charge", request->charge, asked->arena, error) != NULL;
    case BODY(AUDIT):
        return accounting_store(arg, request->audit, error);
    default:
        return fail(error, ERR_UNIMPLEMENTED, "the agent does not know that request");
    }
}

const Wire__Packet *bridge_ask(Network *network, Wire__Packet *request, const Descriptors *fds, Arena *arena,
                               GError **error)
{
    g_autoptr(Channel) bridge = network->bridge ? channel_acquire(network->bridge) : NULL;
    g_autoptr(GError) cause = NULL;
    const Wire__Packet *answer = channel_ask(bridge, request, fds, BRIDGE_TIMEOUT_MS, arena, &cause);
    /* A bridge that cannot be told of a change must not go on. */
    if (bridge && error_is(cause, ERR_UNAVAILABLE) && !coro_cancelled())
        channel_close(bridge);
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return answer;
}

gboolean network_has_bridge(const Network *network)
{
    return network->bridge != NULL;
}

gboolean network_scrape(Network *network, GString *out)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Channel) bridge = network->bridge ? channel_acquire(network->bridge) : NULL;
    g_autoptr(GError) ignored = NULL;
    const Wire__Packet *answer =
        channel_ask(bridge, PACKET(SCRAPE, scrape, EMPTY_BODY), NULL, SCRAPE_TIMEOUT_MS, arena, &ignored);
    if (!answer || answer->body_case != BODY(METRICS))
        return FALSE;
    g_string_append(out, answer->metrics);
    return TRUE;
}

static void send_deadline(void *arg)
{
    Network *network = arg;
    g_autoptr(Arena) arena = arena_new();
    int64_t deadline_ms = network->deadline_ms;
    g_autoptr(GError) ignored = NULL;
    if (deadline_ms &&
        bridge_ask(network, PACKET(DEADLINE_MS, deadline_ms, deadline_ms), NULL, arena, &ignored) &&
        network->bridge)
        programs_set_deadline(network->programs, deadline_ms);
}

void bridge_set_deadline(Network *network, int64_t boot_ms)
{
    network->deadline_ms = MAX(network->deadline_ms, boot_ms);
    coro_spawn(send_deadline, network);
}

/* A pidfd of the process that listens at the other end. */
static int open_peer(int socket)
{
    struct ucred peer = { 0 };
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0
               ? pidfd_open(peer.pid, 0)
               : -1;
}

static gboolean end_process(int *process, int signal)
{
    gboolean ended = *process < 0;
    for (const int *next = (const int[]){ signal, SIGKILL, 0 }; !ended && *next; next++) {
        pidfd_send_signal(*process, *next, NULL, 0);
        ended = coro_wait_fd(*process, EV_READ, deadline_in(STOP_TIMEOUT_MS));
    }
    waitid(P_PIDFD, *process, &(siginfo_t){ 0 },
           WEXITED | WNOHANG); /* The bridge may be an earlier agent's child. */
    fd_clear(process);
    return ended;
}

gboolean bridge_dismiss(const char *state_dir, GError **error)
{
    auto_fd socket = socket_connect(state_dir, BRIDGE_SOCKET, SOCK_SEQPACKET);
    int process = socket >= 0 ? open_peer(socket) : -1;
    fd_clear(&socket);
    return end_process(&process, SIGTERM) || fail(error, ERR_TIMEOUT, "the bridge does not exit");
}

static void forget_hosting(void *id, void *value, void *unused)
{
    Attachment *attachment = value;
    attachment->is_hosted = attachment->is_granted = FALSE;
    attachment->network->tend_at = 0;
}

static void take_over(Network *network, Channel *bridge, const Wire__Status *status, Arena *arena)
{
    g_autoptr(GArray) ended = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_hash_table_foreach(network->by_id, forget_hosting, NULL);
    for (size_t i = 0; i < status->n_guests; i++) {
        Attachment *attachment = g_hash_table_lookup(network->by_cgroup, &status->guests[i]);
        if (attachment)
            attachment->is_hosted = TRUE;
        else
            g_array_append_val(ended, status->guests[i]);
    }
    network->bridge = channel_acquire(bridge);
    cond_broadcast(&network->needs_tending);
    coro_spawn(send_deadline, network);
    for (guint i = 0; i < ended->len; i++) {
        g_autoptr(GError) ignored = NULL;
        bridge_ask(network, PACKET(PART, part, g_array_index(ended, uint64_t, i)), NULL, arena, &ignored);
    }
}

/* Ends a bridge that is of another release or config. */
static gboolean greet(Network *network)
{
    int socket = socket_connect(network->config->state_dir, BRIDGE_SOCKET, SOCK_SEQPACKET);
    if (socket < 0)
        return FALSE;
    network->bridge_process = open_peer(socket);
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Channel) bridge = channel_new(socket, serve_request, network);
    g_autoptr(GError) ignored = NULL;
    const Wire__Packet *answer =
        channel_ask(bridge, PACKET(HELLO, hello, EMPTY_BODY), NULL, BRIDGE_TIMEOUT_MS, arena, &ignored);
    if (answer && answer->body_case == BODY(STATUS) &&
        g_str_equal(answer->status->stamp, network->config_digest)) {
        take_over(network, bridge, answer->status, arena);
        return TRUE;
    }
    end_process(&network->bridge_process, SIGTERM);
    channel_close(bridge);
    return FALSE;
}

static gboolean start_bridge(Network *network, GError **error)
{
    g_autofree char *program = sibling_program("torpor-bridge");
    const char *argv[] = {
        program, "--config", network->config_path, "--stamp", network->config_digest, NULL
    };
    pid_t pid = process_start_daemon(argv, NULL, error);
    if (pid < 0)
        return FALSE;
    auto_fd process = pidfd_open(pid, 0);
    for (int64_t deadline = deadline_in(START_TIMEOUT_MS);
         !deadline_passed(deadline) && !coro_wait_fd(process, EV_READ, deadline_in(POLL_MS));)
        if (greet(network))
            return TRUE;
    end_process(&process, SIGKILL);
    /* The bridge has logged why it failed. This puts that reason into the error too. */
    return process_run((const char *[]){ program, "--config", network->config_path, "--check", NULL }, NULL,
                       0, error) &&
           fail(error, ERR_INTERNAL, "the bridge has not started");
}

static void keep_bridge(void *arg)
{
    Network *network = arg;
    for (int64_t delay_ms = 10;;) {
        int64_t steady_at = deadline_in(BRIDGE_TIMEOUT_MS);
        g_autoptr(GError) error = NULL;
        if (network->bridge || start_bridge(network, &error)) {
            channel_await_end(network->bridge);
            g_clear_pointer(&network->bridge, channel_release);
            programs_set_deadline(network->programs, 0);
            end_process(&network->bridge_process, SIGKILL);
            accounting_note_gap(network, "the bridge has died, and its last events may be missing");
        }
        log_error("%s; starting another", error ? error->message : "the bridge has ended");
        delay_ms = deadline_passed(steady_at) ? 10 : delay_ms;
        coro_back_off(&delay_ms, 5000);
    }
}

gboolean bridge_supervisor_start(Network *network, GError **error)
{
    if (!greet(network) && !start_bridge(network, error))
        return FALSE;
    coro_spawn(keep_bridge, network);
    return TRUE;
}
