#include "scheduler/state/tenants/counters.h"

#define TRANSFERS_AT_ONCE 4

struct TenantCounterTable {
    GHashTable *by_tenant;
    Semaphore transfers[TRANSFER_KINDS];
};

TenantCounterTable *tenant_counters_new(void)
{
    TenantCounterTable *tenant_counters = g_new0(TenantCounterTable, 1);
    tenant_counters->by_tenant = g_hash_table_new(g_str_hash, g_str_equal);
    for (TransferKind kind = 0; kind < TRANSFER_KINDS; kind++)
        tenant_counters->transfers[kind].limit = TRANSFERS_AT_ONCE;
    return tenant_counters;
}

TenantCounters *tenant_counters_of(const SchedulerContext *context, const char *tenant)
{
    TenantCounters *counters = g_hash_table_lookup(context->tenant_counters->by_tenant, tenant);
    if (counters)
        return counters;
    counters = g_new0(TenantCounters, 1);
    for (TransferKind kind = 0; kind < TRANSFER_KINDS; kind++)
        counters->transfers[kind].limit = TRANSFERS_AT_ONCE - 1;
    g_hash_table_insert(context->tenant_counters->by_tenant, g_strdup(tenant), counters);
    return counters;
}

gboolean transfer_slot_take(TransferSlot *slot, const SchedulerContext *context, const char *tenant,
                            TransferKind kind, GError **error)
{
    slot->own = semaphore_take(&tenant_counters_of(context, tenant)->transfers[kind]);
    slot->shared = semaphore_take(&context->tenant_counters->transfers[kind]);
    return coro_check(error);
}

void transfer_slot_clear(TransferSlot *slot)
{
    g_clear_pointer(&slot->shared, semaphore_release);
    g_clear_pointer(&slot->own, semaphore_release);
}
