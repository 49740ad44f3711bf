#include "scheduler/server/peering.h"

#include "common/base/text.h"
#include "scheduler/regions/arrival.h"
#include "scheduler/regions/departure.h"
#include "scheduler/regions/locate.h"
#include "scheduler/regions/remote.h"
#include "scheduler/regions/sharing.h"
#include "scheduler/server/api.h"
#include "scheduler/state/access.h"
#include "scheduler/state/vaults.h"

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

static Peer *caller_of(RpcCall *call, const Region *region)
{
    return peers_find(region, api_pass(call)->caller.region, NULL);
}

static gboolean check_tenant(RpcCall *call, const Region *region, const char *tenant, GError **error)
{
    return name_check("tenant", tenant, error) &&
           access_check_region(region->access, tenant, api_pass(call)->caller.region, error);
}

static gboolean probe(RpcCall *call, void *region, GError **error)
{
    return rpc_reply(call, &empty);
}

static gboolean locate_runner(RpcCall *call, void *region, GError **error)
{
    const Cluster__LocateRequest *request = rpc_request(call);
    if (!name_check("tenant", request->tenant, error) || !name_check("runner", request->name, error))
        return FALSE;
    Cluster__Location location = CLUSTER__LOCATION__INIT;
    g_autoptr(Entry) entry = entry_open(region, request->tenant, request->name);
    return locate_here(entry, request->token, &location, rpc_arena(call), error) &&
           rpc_reply(call, &location);
}

static gboolean read_stamps(RpcCall *call, void *region, GError **error)
{
    Cluster__ReadStampsResponse response = CLUSTER__READ_STAMPS_RESPONSE__INIT;
    return sharing_read_stamps(region, rpc_request(call), &response, rpc_arena(call), error) &&
           rpc_reply(call, &response);
}

static gboolean get_shared(RpcCall *call, void *region, GError **error)
{
    const Cluster__GetSharedRequest *request = rpc_request(call);
    Cluster__Shared shared = CLUSTER__SHARED__INIT;
    return sharing_get(region, api_pass(call)->caller.region, request->key, &shared, rpc_arena(call),
                       error) &&
           rpc_reply(call, &shared);
}

static gboolean get_data_key(RpcCall *call, void *region, GError **error)
{
    const Cluster__GetDataKeyRequest *request = rpc_request(call);
    const Vault *vault = check_tenant(call, region, request->tenant, error)
                             ? vaults_get(((Region *)region)->vaults, request->tenant, error)
                             : NULL;
    Cluster__DataKey key = CLUSTER__DATA_KEY__INIT;
    key.secret = vault ? (Binary){ KEY_BYTES, (uint8_t *)vault->key.secret } : key.secret;
    return vault && rpc_reply(call, &key);
}

static gboolean read_object(RpcCall *call, void *region, GError **error)
{
    const char *name = ((Cluster__ReadObjectRequest *)rpc_request(call))->name;
    g_autofree char *tenant = g_strndup(name, strcspn(name, "/"));
    return check_tenant(call, region, tenant, error) && remote_serve(region, call, error);
}

static gboolean catch_up(RpcCall *call, void *region, GError **error)
{
    const Cluster__CatchUpRequest *request = rpc_request(call);
    return sharing_fetch(region, caller_of(call, region), request->lane, error) && rpc_reply(call, &empty);
}

static gboolean receive(RpcCall *call, void *region, GError **error)
{
    const Stored__Arrival *arrival =
        arrival_receive(region, caller_of(call, region), rpc_request(call), rpc_arena(call), error);
    return arrival && rpc_reply(call, arrival);
}

static gboolean send_parcel(void *call, const Cluster__Parcel *parcel, GError **error)
{
    return rpc_send(call, parcel, error);
}

static gboolean read_runner(RpcCall *call, void *region, GError **error)
{
    const Cluster__ReadRunnerRequest *request = rpc_request(call);
    if (!request->move)
        return fail(error, ERR_INVALID, "the request names no move");
    if (!check_tenant(call, region, request->move->tenant, error) ||
        !name_check("runner", request->move->name, error))
        return FALSE;
    g_autoptr(Entry) entry = entry_open(region, request->move->tenant, request->move->name);
    return departure_send(entry, request, send_parcel, call, error);
}

const RpcRoute peering_routes[] = {
    { "Probe", probe },
    { "Locate", locate_runner },
    { "ReadStamps", read_stamps },
    { "GetShared", get_shared },
    { "GetDataKey", get_data_key },
    { "ReadObject", read_object },
    { "CatchUp", catch_up },
    { "Receive", receive },
    { "ReadRunner", read_runner },
    { NULL },
};
