#include "scheduler/server/internal_api/peering.h"

#include "common/base/text.h"
#include "scheduler/regions/arrival.h"
#include "scheduler/regions/departure.h"
#include "scheduler/regions/locate.h"
#include "scheduler/regions/remote_store.h"
#include "scheduler/regions/replication.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/tenants/access.h"

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

static RemoteRegion *caller_of(RpcCall *call, const SchedulerContext *context)
{
    return remote_regions_lookup(context, api_call_context(call)->caller.region);
}

static gboolean check_tenant(RpcCall *call, const SchedulerContext *context, const char *tenant,
                             GError **error)
{
    return name_check("tenant", tenant, error) &&
           access_check_region(context->access, tenant, api_call_context(call)->caller.region, error);
}

static gboolean probe(RpcCall *call, void *context, GError **error)
{
    return rpc_reply(call, &empty);
}

static gboolean locate_runner(RpcCall *call, void *context, GError **error)
{
    const Cluster__LocateRequest *request = rpc_request(call);
    if (!name_check("tenant", request->tenant, error) || !name_check("runner", request->name, error))
        return FALSE;
    Cluster__Location location = CLUSTER__LOCATION__INIT;
    g_autoptr(RunnerHandle) handle = runner_open(context, request->tenant, request->name, SCOPE_ALL_RUNNERS);
    return locate_here(handle, request->token, &location, rpc_arena(call), error) &&
           rpc_reply(call, &location);
}

static gboolean read_versions(RpcCall *call, void *context, GError **error)
{
    Cluster__ReadStampsResponse response = CLUSTER__READ_STAMPS_RESPONSE__INIT;
    return replication_read_versions(context, rpc_request(call), &response, rpc_arena(call), error) &&
           rpc_reply(call, &response);
}

static gboolean get_shared(RpcCall *call, void *context, GError **error)
{
    const Cluster__GetSharedRequest *request = rpc_request(call);
    Cluster__Shared shared = CLUSTER__SHARED__INIT;
    return replication_get(context, api_call_context(call)->caller.region, request->key, &shared,
                           rpc_arena(call), error) &&
           rpc_reply(call, &shared);
}

static gboolean get_data_key(RpcCall *call, void *context, GError **error)
{
    const Cluster__GetDataKeyRequest *request = rpc_request(call);
    const Vault *vault = check_tenant(call, context, request->tenant, error)
                             ? vaults_get(((SchedulerContext *)context)->vaults, request->tenant, error)
                             : NULL;
    Cluster__DataKey key = CLUSTER__DATA_KEY__INIT;
    key.secret = vault ? (Binary){ KEY_BYTES, (uint8_t *)vault->key.secret } : key.secret;
    return vault && rpc_reply(call, &key);
}

static gboolean read_object(RpcCall *call, void *context, GError **error)
{
    const char *name = ((Cluster__ReadObjectRequest *)rpc_request(call))->name;
    g_autofree char *tenant = g_strndup(name, strcspn(name, "/"));
    return check_tenant(call, context, tenant, error) && remote_store_serve(context, call, error);
}

static gboolean catch_up(RpcCall *call, void *context, GError **error)
{
    const Cluster__CatchUpRequest *request = rpc_request(call);
    return replication_fetch(context, caller_of(call, context), request->lane, error) &&
           rpc_reply(call, &empty);
}

static gboolean receive(RpcCall *call, void *context, GError **error)
{
    const Stored__Arrival *arrival =
        arrival_receive(context, caller_of(call, context), rpc_request(call), rpc_arena(call), error);
    return arrival && rpc_reply(call, arrival);
}

static gboolean send_move_batch(void *call, const Cluster__MoveData *parcel, GError **error)
{
    return rpc_send(call, parcel, error);
}

static gboolean read_runner(RpcCall *call, void *context, GError **error)
{
    const Cluster__ReadRunnerRequest *request = rpc_request(call);
    if (!request->move)
        return fail(error, ERR_INVALID, "the request names no move");
    if (!check_tenant(call, context, request->move->tenant, error) ||
        !name_check("runner", request->move->name, error))
        return FALSE;
    g_autoptr(RunnerHandle) handle =
        runner_open(context, request->move->tenant, request->move->name, SCOPE_ALL_RUNNERS);
    return departure_send(handle, request, send_move_batch, call, error);
}

const RpcRoute peering_routes[] = {
    { "Probe", probe },
    { "Locate", locate_runner },
    { "ReadStamps", read_versions },
    { "GetShared", get_shared },
    { "GetDataKey", get_data_key },
    { "ReadObject", read_object },
    { "CatchUp", catch_up },
    { "Receive", receive },
    { "ReadRunner", read_runner },
    { NULL },
};
