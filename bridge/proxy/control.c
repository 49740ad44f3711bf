#include "bridge/proxy/control.h"

#include <event2/event.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "bridge/proxy/connection.h"
#include "bridge/proxy/dns_server.h"
#include "bridge/sandboxes/allowed_addresses.h"
#include "bridge/sandboxes/audit_recorder.h"
#include "common/base/log.h"
#include "common/loop/daemon.h"
#include "common/metrics/metrics.h"

#define TOKENS_REPORT_MS 1000
#define REPORT_MS 10000
#define AGENT_TIMEOUT_MS 2000

typedef struct {
    Bridge *bridge;
    int listener, timer;
    const char *config_digest;
    Lock changing;
} Control;

static void on_connection(evutil_socket_t fd, short events, void *sandbox)
{
    connection_accept(sandbox);
}

static void on_query(evutil_socket_t fd, short events, void *sandbox)
{
    dns_server_receive(sandbox);
}

static void listen_to(BridgeSandbox *sandbox)
{
    const event_callback_fn callbacks[] = {
        [SANDBOX_FD_LISTENER] = on_connection, [SANDBOX_FD_DNS] = on_query
    };
    for (size_t i = 0; i < G_N_ELEMENTS(callbacks); i++) {
        sandbox->listening[i] =
            event_new(loop_base(), sandbox->fds.list[i], EV_READ | EV_PERSIST, callbacks[i], sandbox);
        event_add(sandbox->listening[i], NULL);
    }
}

static void close_sandbox(Bridge *bridge, uint64_t cgroup)
{
    BridgeSandbox *sandbox = g_hash_table_lookup(bridge->sandboxes, &cgroup);
    if (g_hash_table_remove(bridge->sandboxes, &cgroup))
        bridge_sandbox_free(sandbox);
}

/* A request with descriptors adds a sandbox. A request without them only changes its grant. */
static gboolean add_or_update_sandbox(Control *control, const Wire__Guest *description, Descriptors *fds,
                                      GError **error)
{
    Bridge *bridge = control->bridge;
    g_autoptr(Held) held = lock_take(&control->changing);
    if (!description->instance || !description->grant || (fds->count && fds->count != SANDBOX_FD_COUNT))
        return fail(error, ERR_INVALID, "the description of the sandbox is incomplete");
    if (fds->count) {
        close_sandbox(bridge, description->cgroup);
        BridgeSandbox *sandbox = bridge_sandbox_new(bridge, description, fds);
        g_hash_table_insert(bridge->sandboxes, (void *)&sandbox->description->cgroup, sandbox);
        listen_to(sandbox);
    }
    BridgeSandbox *sandbox = g_hash_table_lookup(bridge->sandboxes, &description->cgroup);
    return sandbox ? bridge_sandbox_apply_grant(sandbox, description->grant, error)
                   : fail(error, ERR_NOT_FOUND, "the bridge does not know that sandbox");
}

static void remove_sandbox(Control *control, uint64_t cgroup)
{
    Held *held = lock_take(&control->changing);
    close_sandbox(control->bridge, cgroup);
    allowed_addresses_remove(control->bridge->allowed, cgroup);
    lock_release(held);
    outbox_flush(control->bridge->outbox, deadline_in(AGENT_TIMEOUT_MS));
}

static void suspend(void *cgroup, void *sandbox, void *unused)
{
    bridge_sandbox_suspend(sandbox);
}

/* This is a callback and not a coroutine, so that after a pause of the process it runs before any flow can
 * pass a byte. */
static void on_deadline(evutil_socket_t timer, short events, void *arg)
{
    const Bridge *bridge = arg;
    uint64_t count = 0;
    if (read(timer, &count, sizeof count) < 0)
        return;
    log_warning("the node's lease may have run out; dropping all secrets and connections");
    g_hash_table_foreach(bridge->sandboxes, suspend, NULL);
}

static void set_deadline(const Control *control, int64_t deadline_ms)
{
    control->bridge->deadline_ms = deadline_ms;
    struct itimerspec when = { .it_value = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 + 1 } };
    timerfd_settime(control->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void report(void *cgroup, void *sandbox, void *unused)
{
    audit_recorder_report(sandbox);
}

static void flush(const Bridge *bridge)
{
    g_hash_table_foreach(bridge->sandboxes, report, NULL);
    if (bridge->agent)
        outbox_flush(bridge->outbox, deadline_in(AGENT_TIMEOUT_MS));
}

static void report_tokens(void *cgroup, void *value, void *unused)
{
    BridgeSandbox *sandbox = value;
    if (sandbox->usage.input_tokens || sandbox->usage.output_tokens)
        audit_recorder_report(sandbox);
}

static void keep_reporting(void *arg)
{
    const Bridge *bridge = arg;
    for (uint64_t ms = TOKENS_REPORT_MS; coro_sleep(TOKENS_REPORT_MS); ms += TOKENS_REPORT_MS)
        g_hash_table_foreach(bridge->sandboxes, ms % REPORT_MS ? report_tokens : report, NULL);
}

static void quiesce(void *cgroup, void *sandbox, void *unused)
{
    bridge_sandbox_quiesce(sandbox);
}

/* Runs when the bridge is told to stop. Requests in flight are cancelled, and their events and usage are
 * still reported. */
static void shut_down(void *arg)
{
    Control *control = arg;
    g_autoptr(Held) held = lock_take(&control->changing);
    g_hash_table_foreach(control->bridge->sandboxes, suspend, NULL);
    g_hash_table_foreach(control->bridge->sandboxes, quiesce, NULL);
    flush(control->bridge);
}

static void describe(const Control *control, ChannelRequest *incoming)
{
    Wire__Status *status = incoming->answer.status = message_new(incoming->arena, &wire__status__descriptor);
    incoming->answer.body_case = BODY(STATUS);
    status->stamp = (char *)control->config_digest;
    status->guests = arena_array(incoming->arena, uint64_t, g_hash_table_size(control->bridge->sandboxes));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, control->bridge->sandboxes);
    for (void *cgroup; g_hash_table_iter_next(&iterator, &cgroup, NULL);)
        status->guests[status->n_guests++] = *(uint64_t *)cgroup;
}

static void answer_activity(const Bridge *bridge, ChannelRequest *incoming)
{
    const BridgeSandbox *sandbox = g_hash_table_lookup(bridge->sandboxes, &incoming->request->activity);
    incoming->answer.body_case = BODY(QUIET_MS);
    incoming->answer.quiet_ms = sandbox ? bridge_sandbox_quiet_ms(sandbox) : INT64_MAX;
}

static void answer_metrics(const Bridge *bridge, ChannelRequest *incoming)
{
    static Metric sandboxes = { .type = METRIC_GAUGE,
                                .name = "torpor_bridge_sandboxes",
                                .help = "Sandboxes that the bridge serves." },
                  backlog = { METRIC_GAUGE, "torpor_bridge_audit_backlog_ratio",
                              "How full its queue of audit events is." };
    g_autoptr(GString) text = g_string_new(NULL);
    metric_add(&sandboxes, g_hash_table_size(bridge->sandboxes));
    metric_add(&backlog, outbox_percent_full(bridge->outbox) / 100.0);
    metrics_render(text);
    incoming->answer.body_case = BODY(METRICS);
    incoming->answer.metrics = arena_strdup(incoming->arena, text->str);
}

static gboolean handle_request(void *arg, ChannelRequest *incoming, GError **error)
{
    Control *control = arg;
    const Wire__Packet *request = incoming->request;
    switch (request->body_case) {
    case BODY(HELLO):
        describe(control, incoming);
        return TRUE;
    case BODY(GUEST):
        return add_or_update_sandbox(control, request->guest, &incoming->fds, error);
    case BODY(PART):
        remove_sandbox(control, request->part);
        return TRUE;
    case BODY(DEADLINE_MS):
        set_deadline(control, request->deadline_ms);
        return TRUE;
    case BODY(FLUSH):
        flush(control->bridge);
        return TRUE;
    case BODY(ACTIVITY):
        answer_activity(control->bridge, incoming);
        return TRUE;
    case BODY(SCRAPE):
        answer_metrics(control->bridge, incoming);
        return TRUE;
    default:
        return fail(error, ERR_UNIMPLEMENTED, "the bridge does not know that request");
    }
}

static void serve_agents(void *arg)
{
    Control *control = arg;
    Bridge *bridge = control->bridge;
    while (coro_wait_fd(control->listener, EV_READ, FOREVER)) {
        int socket = accept4(control->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0) {
            coro_sleep(100);
            continue;
        }
        bridge->agent = channel_new(socket, handle_request, control);
        channel_await_end(bridge->agent);
        g_clear_pointer(&bridge->agent, channel_release);
    }
}

static gboolean send_audit(void *bridge, const Stored__AuditBatch *batch, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    return channel_ask(((Bridge *)bridge)->agent, PACKET(AUDIT, audit, (Stored__AuditBatch *)batch), NULL,
                       INT32_MAX, arena, error) != NULL;
}

gboolean control_start(Bridge *bridge, int listener, const char *config_digest, GError **error)
{
    static Control control;
    control = (Control){ .bridge = bridge,
                         .listener = listener,
                         .timer = timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK | TFD_CLOEXEC),
                         .config_digest = config_digest };
    if (control.timer < 0)
        return fail_errno(error, "make a timer");
    bridge->sandboxes = g_hash_table_new(g_int64_hash, g_int64_equal);
    bridge->outbox = outbox_new(send_audit, bridge);
    event_add(event_new(loop_base(), control.timer, EV_READ | EV_PERSIST, on_deadline, bridge), NULL);
    coro_spawn(serve_agents, &control);
    coro_spawn(keep_reporting, bridge);
    daemon_at_stop(shut_down, &control);
    return TRUE;
}
