#include "scheduler/state/demand.h"

#define TRANSFERS_AT_ONCE 4

struct Demands {
    GHashTable *by_tenant;
    Semaphore transfers[TRANSFER_KINDS];
};

Demands *demands_new(void)
{
    Demands *demands = g_new0(Demands, 1);
    demands->by_tenant = g_hash_table_new(g_str_hash, g_str_equal);
    for (TransferKind kind = 0; kind < TRANSFER_KINDS; kind++)
        demands->transfers[kind].limit = TRANSFERS_AT_ONCE;
    return demands;
}

Demand *demand_of(const Region *region, const char *tenant)
{
    Demand *demand = g_hash_table_lookup(region->demands->by_tenant, tenant);
    if (demand)
        return demand;
    demand = g_new0(Demand, 1);
    for (TransferKind kind = 0; kind < TRANSFER_KINDS; kind++)
        demand->transfers[kind].limit = TRANSFERS_AT_ONCE - 1;
    g_hash_table_insert(region->demands->by_tenant, g_strdup(tenant), demand);
    return demand;
}

gboolean transfer_turn_take(TransferTurn *turn, const Region *region, const char *tenant, TransferKind kind,
                            GError **error)
{
    turn->own = semaphore_take(&demand_of(region, tenant)->transfers[kind]);
    turn->shared = semaphore_take(&region->demands->transfers[kind]);
    return coro_check(error);
}

void transfer_turn_clear(TransferTurn *turn)
{
    g_clear_pointer(&turn->shared, semaphore_release);
    g_clear_pointer(&turn->own, semaphore_release);
}
