#include "bridge/sandboxes/sandbox.h"

#include <event2/event.h>

#include "bridge/sandboxes/allowed_addresses.h"
#include "bridge/sandboxes/audit_recorder.h"
#include "bridge/sandboxes/flow.h"
#include "bridge/sandboxes/secret_lease.h"
#include "common/policy/terms.h"

BridgeSandbox *bridge_sandbox_new(Bridge *bridge, const Wire__Guest *description, Descriptors *fds)
{
    Arena *arena = arena_new();
    BridgeSandbox *sandbox = arena_alloc(arena, sizeof *sandbox);
    *sandbox = (BridgeSandbox){ .bridge = bridge,
                                .arena = arena,
                                .description = message_clone(arena, description),
                                .fds = *fds,
                                .own_rules = g_array_new(FALSE, FALSE, sizeof(Rule)),
                                .rules = g_array_new(FALSE, FALSE, sizeof(Rule)),
                                .allowed = allowed_addresses_of(bridge->allowed, description->cgroup),
                                .leases = g_ptr_array_new(),
                                .recorder = audit_recorder_new(),
                                .usage = API__USAGE__INIT };
    fds->count = 0;
    return sandbox;
}

static SecretLease *find_lease(const BridgeSandbox *sandbox, const Api__Credential *credential)
{
    for (guint i = 0; i < sandbox->leases->len; i++)
        if (!message_differs(secret_lease_credential(sandbox->leases->pdata[i]), credential))
            return sandbox->leases->pdata[i];
    return NULL;
}

static void revoke_uncovered(const GPtrArray *leases, Api__Credential *const *credentials, size_t count)
{
    for (guint i = 0; leases && i < leases->len; i++)
        if (!terms_are_included(secret_lease_credential(leases->pdata[i]), credentials, count))
            secret_lease_revoke(leases->pdata[i]);
}

/* Replaces the sandbox's secret leases. An unchanged credential keeps its lease. If a credential has only
 * been widened, requests in flight go on with its old lease. */
static gboolean replace_leases(BridgeSandbox *sandbox, const Api__CredentialList *changed, GError **error)
{
    Api__Credential *const *credentials = changed ? changed->items : sandbox->description->credentials;
    size_t count = changed ? changed->n_items : sandbox->description->n_credentials;
    g_autoptr(GPtrArray) leases = g_ptr_array_new_with_free_func((GDestroyNotify)secret_lease_release);
    for (size_t i = 0; i < count; i++) {
        SecretLease *kept = find_lease(sandbox, credentials[i]);
        SecretLease *lease = kept ? secret_lease_acquire(kept)
                                  : secret_lease_new(credentials[i], changed ? NO_INDEX : i, error);
        if (!lease)
            return FALSE;
        g_ptr_array_add(leases, lease);
    }
    revoke_uncovered(sandbox->leases, credentials, count);
    for (const GList *link = sandbox->flows.head; link; link = link->next)
        revoke_uncovered(((const Flow *)link->data)->leases, credentials, count);
    g_ptr_array_unref(sandbox->leases);
    sandbox->leases = g_steal_pointer(&leases);
    return TRUE;
}

static const char *reason_to_cut(const Flow *flow)
{
    for (guint i = 0; flow->leases && i < flow->leases->len; i++)
        if (secret_lease_is_revoked(flow->leases->pdata[i]))
            return "the connection has been cut, since its credential was removed or narrowed";
    return flow_rule_refusal(flow) ? "the connection has been cut, since its rule was removed" : NULL;
}

gboolean bridge_sandbox_apply_grant(BridgeSandbox *sandbox, const Cluster__Grant *grant, GError **error)
{
    g_autoptr(GArray) own_rules = g_array_new(FALSE, FALSE, sizeof(Rule));
    g_array_set_size(own_rules, grant->n_egress);
    for (size_t i = 0; i < grant->n_egress; i++)
        if (!rule_parse(grant->egress[i], &g_array_index(own_rules, Rule, i), error))
            return FALSE;
    if (!replace_leases(sandbox, grant->credentials, error))
        return FALSE;
    g_array_append_vals(g_array_set_size(sandbox->own_rules, 0), own_rules->data, own_rules->len);
    g_array_append_vals(g_array_set_size(sandbox->rules, 0), own_rules->data, own_rules->len);
    for (guint i = 0; i < sandbox->leases->len; i++)
        g_array_append_vals(sandbox->rules, secret_lease_host(sandbox->leases->pdata[i]), 1);
    g_free(sandbox->run_token);
    sandbox->run_token = g_strdup(grant->run_token);

    for (const GList *link = sandbox->flows.head; link && grant->egress_version != sandbox->egress_version;
         link = link->next) {
        Flow *flow = link->data;
        const char *reason = reason_to_cut(flow);
        if (reason) {
            flow->cut_reason = reason;
            coro_cancel(flow->coro);
        }
    }
    sandbox->egress_version = grant->egress_version;
    return allowed_addresses_apply_rules(sandbox->allowed, sandbox->rules, error);
}

void bridge_sandbox_suspend(BridgeSandbox *sandbox)
{
    for (const GList *link = sandbox->flows.head; link; link = link->next)
        coro_cancel(((Flow *)link->data)->coro);
    for (guint i = 0; i < sandbox->leases->len; i++)
        secret_lease_wipe(sandbox->leases->pdata[i]);
}

void bridge_sandbox_quiesce(BridgeSandbox *sandbox)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sandbox->listening); i++)
        g_clear_pointer(&sandbox->listening[i], event_free);
    bridge_sandbox_suspend(sandbox);
    while (sandbox->flows.length)
        cond_wait_through(&sandbox->flow_ended);
}

void bridge_sandbox_free(BridgeSandbox *sandbox)
{
    bridge_sandbox_quiesce(sandbox);
    audit_recorder_report(sandbox);
    descriptors_clear(&sandbox->fds);
    audit_recorder_free(sandbox->recorder);
    g_ptr_array_unref(sandbox->leases);
    g_array_unref(sandbox->own_rules);
    g_array_unref(sandbox->rules);
    g_free(sandbox->run_token);
    arena_free(sandbox->arena);
}

int64_t bridge_sandbox_quiet_ms(const BridgeSandbox *sandbox)
{
    int64_t active_at = sandbox->active_at;
    for (const GList *link = sandbox->flows.head; link; link = link->next)
        active_at = MAX(active_at, ((const Flow *)link->data)->waits_until);
    return MAX(g_get_monotonic_time() - active_at, 0) / 1000;
}
