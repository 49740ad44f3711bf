#include "bridge/proxy/control.h"

#include <event2/event.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "bridge/guests/admissions.h"
#include "bridge/guests/journal.h"
#include "bridge/proxy/connection.h"
#include "bridge/proxy/names.h"
#include "common/base/log.h"
#include "common/loop/daemon.h"
#include "common/metrics/metrics.h"

#define TOKENS_REPORT_MS 1000
#define REPORT_MS 10000
#define AGENT_TIMEOUT_MS 2000

typedef struct {
    Bridge *bridge;
    int listener, timer;
    const char *stamp;
    Lock changing;
} Control;

static void on_connection(evutil_socket_t fd, short events, void *guest)
{
    connection_accept(guest);
}

static void on_query(evutil_socket_t fd, short events, void *guest)
{
    names_receive(guest);
}

static void listen_to(Guest *guest)
{
    const event_callback_fn callbacks[] = { [GUEST_FD_LISTENER] = on_connection, [GUEST_FD_DNS] = on_query };
    for (size_t i = 0; i < G_N_ELEMENTS(callbacks); i++) {
        guest->listening[i] =
            event_new(loop_base(), guest->fds.list[i], EV_READ | EV_PERSIST, callbacks[i], guest);
        event_add(guest->listening[i], NULL);
    }
}

static void dismiss(Bridge *bridge, uint64_t cgroup)
{
    Guest *guest = g_hash_table_lookup(bridge->guests, &cgroup);
    if (g_hash_table_remove(bridge->guests, &cgroup))
        guest_free(guest);
}

static gboolean host(Control *control, const Wire__Guest *about, Descriptors *fds, GError **error)
{
    Bridge *bridge = control->bridge;
    g_autoptr(Held) turn = lock_take(&control->changing);
    if (!about->instance || !about->grant || (fds->count && fds->count != GUEST_FD_COUNT))
        return fail(error, ERR_INVALID, "the guest is incomplete");
    if (fds->count) {
        dismiss(bridge, about->cgroup);
        Guest *guest = guest_new(bridge, about, fds);
        g_hash_table_insert(bridge->guests, (void *)&guest->about->cgroup, guest);
        listen_to(guest);
    }
    Guest *guest = g_hash_table_lookup(bridge->guests, &about->cgroup);
    return guest ? guest_grant(guest, about->grant, error)
                 : fail(error, ERR_NOT_FOUND, "the bridge has no such guest");
}

static void part(Control *control, uint64_t cgroup)
{
    Held *turn = lock_take(&control->changing);
    dismiss(control->bridge, cgroup);
    admissions_end(control->bridge->admissions, cgroup);
    lock_release(turn);
    outbox_flush(control->bridge->outbox, deadline_in(AGENT_TIMEOUT_MS));
}

static void suspend(void *cgroup, void *guest, void *unused)
{
    guest_suspend(guest);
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
    g_hash_table_foreach(bridge->guests, suspend, NULL);
}

static void set_deadline(const Control *control, int64_t deadline_ms)
{
    control->bridge->deadline_ms = deadline_ms;
    struct itimerspec when = { .it_value = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 + 1 } };
    timerfd_settime(control->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void report(void *cgroup, void *guest, void *unused)
{
    journal_report(guest);
}

static void flush(const Bridge *bridge)
{
    g_hash_table_foreach(bridge->guests, report, NULL);
    if (bridge->agent)
        outbox_flush(bridge->outbox, deadline_in(AGENT_TIMEOUT_MS));
}

static void report_tokens(void *cgroup, void *value, void *unused)
{
    Guest *guest = value;
    if (guest->usage.input_tokens || guest->usage.output_tokens)
        journal_report(guest);
}

static void keep_reporting(void *arg)
{
    const Bridge *bridge = arg;
    for (uint64_t ms = TOKENS_REPORT_MS; coro_sleep(TOKENS_REPORT_MS); ms += TOKENS_REPORT_MS)
        g_hash_table_foreach(bridge->guests, ms % REPORT_MS ? report_tokens : report, NULL);
}

static void quiesce(void *cgroup, void *guest, void *unused)
{
    guest_quiesce(guest);
}

/* Runs when the bridge is told to stop. Requests in flight are cancelled, and their events and usage are
 * still reported. */
static void wind_up(void *arg)
{
    Control *control = arg;
    g_autoptr(Held) turn = lock_take(&control->changing);
    g_hash_table_foreach(control->bridge->guests, suspend, NULL);
    g_hash_table_foreach(control->bridge->guests, quiesce, NULL);
    flush(control->bridge);
}

static void describe(const Control *control, Errand *errand)
{
    Wire__Status *status = errand->answer.status = message_new(errand->arena, &wire__status__descriptor);
    errand->answer.body_case = BODY(STATUS);
    status->stamp = (char *)control->stamp;
    status->guests = arena_array(errand->arena, uint64_t, g_hash_table_size(control->bridge->guests));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, control->bridge->guests);
    for (void *cgroup; g_hash_table_iter_next(&iterator, &cgroup, NULL);)
        status->guests[status->n_guests++] = *(uint64_t *)cgroup;
}

static void tell_activity(const Bridge *bridge, Errand *errand)
{
    const Guest *guest = g_hash_table_lookup(bridge->guests, &errand->request->activity);
    errand->answer.body_case = BODY(QUIET_MS);
    errand->answer.quiet_ms = guest ? guest_quiet_ms(guest) : INT64_MAX;
}

static void tell_metrics(const Bridge *bridge, Errand *errand)
{
    static Metric guests = { METRIC_GAUGE, "torpor_bridge_sandboxes", "Sandboxes that the bridge serves." },
                  backlog = { METRIC_GAUGE, "torpor_bridge_audit_backlog_ratio",
                              "How full its queue of audit events is." };
    g_autoptr(GString) text = g_string_new(NULL);
    metric_add(&guests, g_hash_table_size(bridge->guests));
    metric_add(&backlog, outbox_percent_full(bridge->outbox) / 100.0);
    metrics_render(text);
    errand->answer.body_case = BODY(METRICS);
    errand->answer.metrics = arena_strdup(errand->arena, text->str);
}

static gboolean obey(void *arg, Errand *errand, GError **error)
{
    Control *control = arg;
    const Wire__Packet *request = errand->request;
    switch (request->body_case) {
    case BODY(HELLO):
        describe(control, errand);
        return TRUE;
    case BODY(GUEST):
        return host(control, request->guest, &errand->fds, error);
    case BODY(PART):
        part(control, request->part);
        return TRUE;
    case BODY(DEADLINE_MS):
        set_deadline(control, request->deadline_ms);
        return TRUE;
    case BODY(FLUSH):
        flush(control->bridge);
        return TRUE;
    case BODY(ACTIVITY):
        tell_activity(control->bridge, errand);
        return TRUE;
    case BODY(SCRAPE):
        tell_metrics(control->bridge, errand);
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
        bridge->agent = channel_new(socket, obey, control);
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

gboolean control_start(Bridge *bridge, int listener, const char *stamp, GError **error)
{
    static Control control;
    control =
        (Control){ bridge, listener, timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK | TFD_CLOEXEC), stamp };
    if (control.timer < 0)
        return fail_errno(error, "make a timer");
    bridge->guests = g_hash_table_new(g_int64_hash, g_int64_equal);
    bridge->outbox = outbox_new(send_audit, bridge);
    event_add(event_new(loop_base(), control.timer, EV_READ | EV_PERSIST, on_deadline, bridge), NULL);
    coro_spawn(serve_agents, &control);
    coro_spawn(keep_reporting, bridge);
    daemon_at_stop(wind_up, &control);
    return TRUE;
}
