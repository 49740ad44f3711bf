#include "scheduler/state/quota.h"

#include "scheduler/state/access.h"
#include "scheduler/state/demand.h"
#include "scheduler/state/fleet.h"

static const Api__Quota *quota_of(const Region *region, const char *tenant)
{
    static const Api__Quota none = API__QUOTA__INIT;
    const Api__Quota *quota = access_tenant(region->access, tenant)->quota;
    return quota ? quota : &none;
}

gboolean quota_check_birth(Change *change, GError **error)
{
    const char *tenant = change->runner.tenant;
    uint32_t limit = quota_of(change->region, tenant)->runners;
    if (!limit)
        return TRUE;
    const char *folder = key_named(change->arena, KEYS_RUNNERS, tenant, "");
    EtcdPage page;
    if (!etcd_read(change->region->etcd, &(EtcdRange){ folder, etcd_prefix_end(change->arena, folder), 1 }, 1,
                   change->arena, &page, error))
        return FALSE;
    txn_require_none_made(change->txn, folder, page.revision);
    return page.total < limit ||
           fail(error, ERR_EXHAUSTED, "tenant %s has its quota of %u runners; delete one", tenant, limit);
}

/* The picture may still have this runner where it was before. */
gboolean quota_check_waking(Change *change, GError **error)
{
    const Stored__Runner *runner = &change->runner;
    const Api__Load *limit = quota_of(change->region, runner->tenant)->awake;
    if (!limit)
        return TRUE;
    int64_t revision = 0;
    Load load = fleet_tenant_load(change->region->fleet, runner->tenant, &revision);
    const Active *former = fleet_find_active(change->region->fleet, runner->tenant, runner->name);
    if (former && *former->node)
        load = load_minus(load, former->load);
    unsigned excess = load_excess(load_plus(load, load_of(runner->spec->resources)), load_read(limit));
    if (excess)
        return fail(error, ERR_EXHAUSTED, QUOTA_PROBLEM " %s among awake runners; hibernate or delete one",
                    load_name_kinds(excess, change->arena));
    txn_require_none_changed(change->txn, key_named(change->arena, KEYS_ACTIVE, runner->tenant, ""),
                             revision);
    return TRUE;
}

Held *quota_take_turn(const Region *region, const char *tenant)
{
    const Api__Quota *quota = quota_of(region, tenant);
    return quota->runners || quota->awake ? lock_take(&demand_of(region, tenant)->births) : NULL;
}
