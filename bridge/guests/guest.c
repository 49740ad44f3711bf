#include "bridge/guests/guest.h"

#include <event2/event.h>

#include "bridge/guests/admissions.h"
#include "bridge/guests/journal.h"
#include "bridge/guests/loans.h"
#include "common/policy/terms.h"
#include "ebpf/loader/layout.h"

#define LIMIT_GUEST_VISITS 1024
#define LIMIT_VISITS 8000
#define VISIT_DESCRIPTORS 3
#define OWN_DESCRIPTORS 64

Guest *guest_new(Bridge *bridge, const Wire__Guest *about, Descriptors *fds)
{
    Arena *arena = arena_new();
    Guest *guest = arena_alloc(arena, sizeof *guest);
    *guest = (Guest){ .bridge = bridge,
                      .arena = arena,
                      .about = message_clone(arena, about),
                      .fds = *fds,
                      .listed = g_array_new(FALSE, FALSE, sizeof(Rule)),
                      .rules = g_array_new(FALSE, FALSE, sizeof(Rule)),
                      .admissions = admissions_of(bridge->admissions, about->cgroup),
                      .loans = g_ptr_array_new(),
                      .journal = journal_new(),
                      .usage = API__USAGE__INIT };
    fds->count = 0;
    return guest;
}

/* Returns why the rules refuse a flow, or NULL if they allow it. Naming an allowed host is not enough: the
 * address must also have been resolved from an allowed name, or lie in an allowed range. */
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

static Loan *find_loan(const Guest *guest, const Api__Credential *credential)
{
    for (guint i = 0; i < guest->loans->len; i++)
        if (!message_differs(loan_credential(guest->loans->pdata[i]), credential))
            return guest->loans->pdata[i];
    return NULL;
}

static void withdraw_excess(const GPtrArray *loans, Api__Credential *const *credentials, size_t count)
{
    for (guint i = 0; loans && i < loans->len; i++)
        if (!terms_are_included(loan_credential(loans->pdata[i]), credentials, count))
            loan_withdraw(loans->pdata[i]);
}

/* Replaces the sandbox's secret leases. An unchanged credential keeps its lease. If a credential has only
 * been widened, requests in flight go on with its old lease. */
static gboolean take_credentials(Guest *guest, const Api__CredentialList *changed, GError **error)
{
    Api__Credential *const *credentials = changed ? changed->items : guest->about->credentials;
    size_t count = changed ? changed->n_items : guest->about->n_credentials;
    g_autoptr(GPtrArray) loans = g_ptr_array_new_with_free_func((GDestroyNotify)loan_release);
    for (size_t i = 0; i < count; i++) {
        Loan *kept = find_loan(guest, credentials[i]);
        Loan *loan = kept ? loan_acquire(kept) : loan_new(credentials[i], changed ? NO_INDEX : i, error);
        if (!loan)
            return FALSE;
        g_ptr_array_add(loans, loan);
    }
    withdraw_excess(guest->loans, credentials, count);
    for (const GList *link = guest->visits.head; link; link = link->next)
        withdraw_excess(((const Visit *)link->data)->loans, credentials, count);
    g_ptr_array_unref(guest->loans);
    guest->loans = g_steal_pointer(&loans);
    return TRUE;
}

static const char *reason_to_cut(const Visit *visit)
{
    for (guint i = 0; visit->loans && i < visit->loans->len; i++)
        if (loan_is_withdrawn(visit->loans->pdata[i]))
            return "the connection has been cut, since its credential was removed or narrowed";
    return rule_refusal(visit) ? "the connection has been cut, since its rule was removed" : NULL;
}

gboolean guest_grant(Guest *guest, const Cluster__Grant *grant, GError **error)
{
    g_autoptr(GArray) listed = g_array_new(FALSE, FALSE, sizeof(Rule));
    g_array_set_size(listed, grant->n_egress);
    for (size_t i = 0; i < grant->n_egress; i++)
        if (!rule_parse(grant->egress[i], &g_array_index(listed, Rule, i), error))
            return FALSE;
    if (!take_credentials(guest, grant->credentials, error))
        return FALSE;
    g_array_append_vals(g_array_set_size(guest->listed, 0), listed->data, listed->len);
    g_array_append_vals(g_array_set_size(guest->rules, 0), listed->data, listed->len);
    for (guint i = 0; i < guest->loans->len; i++)
        g_array_append_vals(guest->rules, loan_host(guest->loans->pdata[i]), 1);
    g_free(guest->run_token);
    guest->run_token = g_strdup(grant->run_token);

    for (const GList *link = guest->visits.head; link && grant->egress_version != guest->egress_version;
         link = link->next) {
        Visit *visit = link->data;
        const char *reason = reason_to_cut(visit);
        if (reason) {
            visit->cut = reason;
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
    for (guint i = 0; i < guest->loans->len; i++)
        loan_forget(guest->loans->pdata[i]);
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
    g_ptr_array_unref(guest->loans);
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

/* A sandbox may have at most half of the flows that are still free, so near the node's limit the rest goes
 * to the sandboxes that have few. */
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
