#include "scheduler/etcd/gateway.h"

#define SCAN_PAGE_KEYS 256

Etcd *etcd_new(const Config__Etcd *config)
{
    static const Config__Tls no_tls = CONFIG__TLS__INIT;
    const Config__Tls *tls = config->tls ? config->tls : &no_tls;
    g_assert(config->n_endpoints);
    Etcd *etcd = g_new0(Etcd, 1);
    etcd->config = config;
    etcd->http = http_client_new(tls->ca_file, tls->cert_file, tls->key_file);
    return etcd;
}

gboolean etcd_is_reachable(const Etcd *etcd)
{
    return etcd->reachable;
}

char *etcd_prefix_end(Arena *arena, const char *prefix)
{
    char *end = arena_strdup(arena, prefix);
    end[strlen(end) - 1]++;
    return end;
}

char *etcd_key_after(Arena *arena, const char *key)
{
    return arena_printf(arena, "%s\x01", key); /* No key has a NUL. */
}

static json_t *range_request(const EtcdRange *range)
{
    json_t *request = gateway_range(range->from, range->to);
    json_object_set_new(request, "limit", json_integer((json_int_t)range->limit));
    json_object_set_new(request, "revision", json_integer(range->revision));
    if (range->descending)
        json_object_set_new(request, "sort_order", json_string("DESCEND"));
    if (range->changed_from)
        json_object_update_new(request,
                               json_pack("{sI ss ss}", "min_mod_revision", (json_int_t)range->changed_from,
                                         "sort_target", "MOD", "sort_order", "ASCEND"));
    return json_pack("{so}", "request_range", request);
}

gboolean etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                   GError **error)
{
    json_t *reads = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(reads, range_request(&ranges[i]));
    g_autoptr(json_t) request = json_pack("{so}", "success", reads);
    g_autoptr(json_t) response = gateway_call(etcd, "kv/txn", request, NULL, error);
    if (!response)
        return FALSE;
    for (size_t i = 0; i < count; i++) {
        const json_t *found =
            json_object_get(json_array_get(json_object_get(response, "responses"), i), "response_range");
        if (!found)
            return fail(error, ERR_UNAVAILABLE, "etcd has left a read unanswered");
        const json_t *kvs = json_object_get(found, "kvs");
        pages[i] = (EtcdPage){ arena_array(arena, EtcdPair, json_array_size(kvs)), json_array_size(kvs),
                               json_is_true(json_object_get(found, "more")), gateway_number(found, "count"),
                               gateway_revision(response) };
        for (size_t k = 0; k < pages[i].count; k++)
            pages[i].pairs[k] = gateway_pair(json_array_get(kvs, k), arena);
    }
    return TRUE;
}

gboolean etcd_scan(Etcd *etcd, const char *prefix, int64_t *revision, EtcdPairFunc func, void *arg,
                   GError **error)
{
    for (g_autofree char *from = g_strdup(prefix); coro_check(error);) {
        g_autoptr(Arena) arena = arena_new();
        EtcdRange range = { from, etcd_prefix_end(arena, prefix), SCAN_PAGE_KEYS, revision ? *revision : 0 };
        EtcdPage page;
        if (!etcd_read(etcd, &range, 1, arena, &page, error))
            return FALSE;
        if (revision && !*revision)
            *revision = page.revision;
        for (size_t i = 0; i < page.count; i++)
            if (!func(arg, &page.pairs[i], error))
                return FALSE;
        if (!page.more || !page.count)
            return TRUE;
        g_free(from);
        from = g_strdup(etcd_key_after(arena, page.pairs[page.count - 1].key));
    }
    return FALSE;
}

void *etcd_decode(const EtcdPair *pair, const MessageType *type, Arena *arena, GError **error)
{
    void *record = record_decode(arena, type, pair->value.data, pair->value.len, error);
    if (!record)
        g_prefix_error(error, "read %s from etcd: ", pair->key);
    return record;
}

void *etcd_get_with_revision(Etcd *etcd, const char *key, const MessageType *type, int64_t *revision,
                             Arena *arena, GError **error)
{
    EtcdPage page;
    *revision = 0;
    if (!etcd_read(etcd, &(EtcdRange){ key }, 1, arena, &page, error) || !page.count)
        return NULL;
    *revision = page.pairs->revision;
    return etcd_decode(page.pairs, type, arena, error);
}

void *etcd_get(Etcd *etcd, const char *key, const MessageType *type, Arena *arena, GError **error)
{
    return etcd_get_with_revision(etcd, key, type, &(int64_t){ 0 }, arena, error);
}

static json_t *call_with_number(Etcd *etcd, const char *path, const char *name, int64_t number,
                                GError **error)
{
    g_autoptr(json_t) request = json_pack("{so}", name, json_sprintf("%" G_GINT64_FORMAT, number));
    return gateway_call(etcd, path, request, NULL, error);
}

int64_t etcd_lease_grant(Etcd *etcd, int64_t seconds, GError **error)
{
    g_autoptr(json_t) response = call_with_number(etcd, "lease/grant", "TTL", seconds, error);
    int64_t lease = gateway_number(response, "ID");
    if (response && !lease)
        error_set(error, ERR_UNAVAILABLE, "etcd has granted no lease");
    return lease;
}

gboolean etcd_lease_renew(Etcd *etcd, int64_t lease, GError **error)
{
    g_autoptr(json_t) response = call_with_number(etcd, "lease/keepalive", "ID", lease, error);
    return response && (gateway_number(json_object_get(response, "result"), "TTL") > 0 ||
                        fail(error, ERR_NOT_FOUND, "the lease has expired"));
}

gboolean etcd_compact(Etcd *etcd, int64_t revision, GError **error)
{
    g_autoptr(json_t) response = call_with_number(etcd, "kv/compaction", "revision", revision, error);
    return response != NULL;
}
