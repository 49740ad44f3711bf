/* The RPCs that check the object store and collect its garbage. */
#include "scheduler/server/calls/api.h"
#include "scheduler/storage/check.h"
#include "scheduler/storage/collect.h"

static gboolean send_checked(void *call, const Api__CheckStoreResponse *progress, GError **error)
{
    return rpc_send(call, progress, error);
}

API_HANDLER(api_check_store)
{
    return store_check_tenant(context, rpc_caller(call), send_checked, call, error);
}

static gboolean send_collected(void *call, const Api__CollectGarbageResponse *progress, GError **error)
{
    return rpc_send(call, progress, error);
}

API_HANDLER(api_collect_garbage)
{
    return collect_all(context, rpc_caller(call), send_collected, call, error);
}
