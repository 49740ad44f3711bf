#include "bridge/guests/guest.h"

#include <event2/event.h>

#include "bridge/guests/admissions.h"
#include "bridge/guests/journal.h"
#include "bridge/guests/loans.h"
#include "ebpf/loader/layout.h"

#define LIMIT_GUEST_VISITS 1024
#define LIMIT_VISITS 8000
#define VISIT_DESCRIPTORS 3
#define OWN_DESCRIPTORS 64

Guest *guest_new(Bridge *bridge, const Wire__Guest *about, Descriptors *fds, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Rule *hosts = arena_array(arena, Rule, about->n_credentials);
    for (size_t i = 0; i < about->n_credentials; i++)
        if (!rule_parse(about->credentials[i]->host, &hosts[i], error))
            return NULL;
    Guest *guest = arena_alloc(arena, sizeof *guest);
    *guest = (Guest){ bridge,
                      arena,
                      message_clone(arena, about),
                      hosts,
                      *fds,
                      .listed = g_array_new(FALSE, FALSE, sizeof(Rule)),
                      .rules = g_array_new(FALSE, FALSE, sizeof(Rule)),
                      .admissions = admissions_of(bridge->admissions, about->cgroup),
                      .loans = loans_new(about->n_credentials),
                      .journal = journal_new(),
                      .usage = API__USAGE__INIT };
    fds->count = 0;
    arena = NULL;
    return guest;
}

/* A name that is allowed opens no address that was not resolved from one. */
static const char *rule_refusal(const Visit *visit)
{
    const Guest *guest = visit->guest;
    const GArray *rules = visit->needs_listing ? guest->listed : guest->rules;
    if (visit->address == NET_BRIDGE || rules_allow_address(rules, visit->address, visit->port))
        return NULL;
    if (!admissions_name(guest->admissions, guest->rules, visit->address, visit->port) &&
        !rules_allow_address(guest->rules, visit->address, visit->port))
        return "no rule allows the address";
    return !*visit->name.text || rules_allow_name(rules, visit->name.text, visit->port)
               ? NULL
               : "no rule allows the name";
}

gboolean guest_grant(Guest *guest, const Cluster__Grant *grant, GError **error)
{
    g_autoptr(GArray) listed = g_array_new(FALSE, FALSE, sizeof(Rule));
    g_array_set_size(listed, grant->n_egress);
    for (size_t i = 0; i < grant->n_egress; i++)
        if (!rule_parse(grant->egress[i], &g_array_index(listed, Rule, i), error))
            return FALSE;
    g_array_append_vals(g_array_set_size(guest->listed, 0), listed->data, listed->len);
    g_array_append_vals(g_array_set_size(guest->rules, 0), listed->data, listed->len);
    g_array_append_vals(guest->rules, guest->hosts, guest->about->n_credentials);
    g_free(guest->run_token);
    guest->run_token = g_strdup(grant->run_token);

    for (const GList *link = guest->visits.head; link && grant->egress_version != guest->egress_version;
         link = link->next) {
        Visit *visit = link->data;
        if (rule_refusal(visit)) {
            visit->cut = "the connection has been cut, since its rule was removed";
            coro_cancel(visit->coro);
        }
    }
    guest->egress_version = grant->egress_version;
    return admissions_apply(guest->admissions, guest->rules, error);
}

void guest_suspend(Guest *guest)
{
    for (const GList *link = guest->visits.head; link; link = link->next)
        coro_cancel(((Visit *)link->data)->coro);
    loans_forget(guest->loans);
}

void guest_quiesce(Guest *guest)
{
    for (size_t i = 0; i < G_N_ELEMENTS(guest->listening); i++)
        g_clear_pointer(&guest->listening[i], event_free);
    guest_suspend(guest);
    while (guest->visits.length)
        cond_wait_through(&guest->visit_ended);
}

void guest_free(Guest *guest)
{
    guest_quiesce(guest);
    journal_report(guest);
    descriptors_clear(&guest->fds);
    journal_free(guest->journal);
    loans_release(guest->loans);
    g_array_unref(guest->listed);
    g_array_unref(guest->rules);
    g_free(guest->run_token);
    arena_free(guest->arena);
}

int64_t guest_quiet_ms(const Guest *guest)
{
    int64_t active_at = guest->active_at;
    for (const GList *link = guest->visits.head; link; link = link->next)
        active_at = MAX(active_at, ((const Visit *)link->data)->waits_until);
    return MAX(g_get_monotonic_time() - active_at, 0) / 1000;
}

void visit_rest(Visit *visit)
{
    int64_t ended_at = MIN(visit->waits_until, g_get_monotonic_time());
    visit->guest->active_at = MAX(visit->guest->active_at, ended_at);
    visit->waits_until = 0;
}

static void run_visit(void *arg)
{
    g_autofree Visit *visit = arg;
    Guest *guest = visit->guest;
    visit->func(visit, visit->arg);
    visit_rest(visit);
    g_queue_unlink(&guest->visits, &visit->link);
    guest->bridge->visits--;
    cond_broadcast(&guest->visit_ended);
}

/* When the node is near its limit, what is left goes to the guests that have little. */
static int64_t visits_per_guest(const Bridge *bridge)
{
    int64_t descriptors = (int64_t)bridge->descriptor_limit - OWN_DESCRIPTORS -
                          (int64_t)g_hash_table_size(bridge->guests) * GUEST_FD_COUNT;
    int64_t left = MIN(LIMIT_VISITS, descriptors / VISIT_DESCRIPTORS) - (int64_t)bridge->visits;
    return MIN(LIMIT_GUEST_VISITS, left / 2);
}

gboolean visit_start(Guest *guest, Address address, uint16_t port, VisitFunc func, void *arg)
{
    Bridge *bridge = guest->bridge;
    if (guest->visits.length >= visits_per_guest(bridge) || boot_time_ms() >= bridge->deadline_ms ||
        outbox_percent_full(bridge->outbox) >= BACKLOG_WITHOUT_VISITS) {
        journal_count_dropped(guest->journal);
        return FALSE;
    }
    Visit *visit = g_new(Visit, 1);
    *visit =
        (Visit){ guest, address, port, .waits_until = FOREVER, .func = func, .arg = arg, .link.data = visit };
    visit->coro = coro_spawn(run_visit, visit);
    g_queue_push_tail_link(&guest->visits, &visit->link);
    bridge->visits++;
    return TRUE;
}

const char *visit_refusal(const Visit *visit)
{
    const char *refusal = reach_vet(&visit->guest->bridge->reach, visit->address);
    return refusal ? refusal : rule_refusal(visit);
}

HostName visit_target(const Visit *visit)
{
    const Guest *guest = visit->guest;
    const char *name = *visit->name.text
                           ? visit->name.text
                           : admissions_name(guest->admissions, guest->rules, visit->address, visit->port);
    HostName target;
    g_strlcpy(target.text, name ? name : address_text(visit->address).text, sizeof target.text);
    return target;
}
