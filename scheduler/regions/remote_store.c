#include "scheduler/regions/remote_store.h"

#include "proto/limits.h"

#define PART_BYTES MIB
/* The largest object is a bundle. */
#define LIMIT_READ_BYTES (2 * LIMIT_BUNDLE_BYTES)

static GBytes *get(Store *store, const char *key, StoreRange range, GError **error)
{
    RemoteRegion *peer = ((RemoteStore *)store)->peer;
    Cluster__ReadObjectRequest request = CLUSTER__READ_OBJECT_REQUEST__INIT;
    request.name = (char *)key;
    request.offset = range.offset;
    request.length = range.length;
    request.whole = range.whole;
    g_autoptr(RpcCall) call = remote_region_open(peer, "ReadObject", &request);
    g_autoptr(GByteArray) data = g_byte_array_sized_new(range.whole ? 0 : range.length);
    for (gboolean goes_on = TRUE; goes_on && data->len <= range.length;) {
        g_autoptr(Arena) arena = arena_new();
        const Cluster__ReadObjectResponse *part = rpc_receive(call, arena, error);
        if ((goes_on = part != NULL))
            g_byte_array_append(data, part->data.data, part->data.len);
    }
    if (!*error && (data->len > range.length || (!range.whole && data->len < range.length)))
        error_set(error, ERR_DAMAGED, "it has sent %u bytes", data->len);
    g_prefix_error(error, "region %s: ", remote_region_name(peer));
    return *error ? NULL : g_byte_array_free_to_bytes(g_steal_pointer(&data));
}

gboolean remote_store_open(RemoteStore *remote, RemoteRegion *peer, const char *tenant, GError **error)
{
    *remote = (RemoteStore){ .store = { .get = get },
                             .peer = peer,
                             .vault = { .store = &remote->store, .tenant = g_intern_string(tenant) } };
    g_autoptr(Arena) arena = arena_new();
    Cluster__GetDataKeyRequest request = CLUSTER__GET_DATA_KEY_REQUEST__INIT;
    request.tenant = (char *)tenant;
    const Cluster__DataKey *key = remote_region_call(peer, "GetDataKey", &request, 0, arena, error);
    return key && (key_init(&remote->vault.key, key->secret) ||
                   fail(error, ERR_INTERNAL, "region %s has sent no data key", remote_region_name(peer)));
}

void remote_store_clear(RemoteStore *remote)
{
    vault_clear(&remote->vault);
}

gboolean remote_store_serve(const SchedulerContext *context, RpcCall *call, GError **error)
{
    const Cluster__ReadObjectRequest *request = rpc_request(call);
    if (request->length > LIMIT_READ_BYTES || (!request->length && !request->whole))
        return fail(error, ERR_INVALID, "no object has that length");
    g_autoptr(GBytes) object =
        request->whole
            ? store_get(context->store, request->name, request->length, error)
            : store_get_range(context->store, request->name, request->offset, request->length, error);
    Binary data = object ? binary_from_bytes(object) : (Binary){ 0 };
    Cluster__ReadObjectResponse part = CLUSTER__READ_OBJECT_RESPONSE__INIT;
    for (size_t sent = 0; sent < data.len; sent += part.data.len) {
        part.data = (Binary){ MIN(data.len - sent, PART_BYTES), data.data + sent };
        if (!rpc_send(call, &part, error))
            return FALSE;
    }
    return object != NULL;
}
