#include "scheduler/state/tenants/census.h"

#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/keys.h"

#define PAGE_KEYS 128
/* What etcd stores with each key and value. */
#define KEY_OVERHEAD_BYTES 64

/* Each is followed by TENANT/, and a tenant can have any number of keys under it. */
static const char *const prefixes[] = {
    KEYS_RUNNERS,
    KEYS_MAILBOXES,
    KEYS_ACTIVE,
    KEYS_INPUTS,
    KEYS_RECEIPTS,
    KEYS_BATCHES,
    KEYS_TIMERS,
    KEYS_SEGMENTS,
    KEYS_SNAPSHOTS,
    KEYS_MEMBERS,
    KEYS_FORWARDINGS,
    KEYS_TEMPLATES,
    KEYS_ROLLOUTS,
    KEYS_IMAGES,
    KEYS_CODE,
    KEYS_SECRETS,
    KEYS_BUDGETS,
    KEYS_TOKENS,
    KEYS_AUDIT_TAIL,
    /* The replication version of a deleted record stays. */
    KEYS_VERSIONS STREAM_SECRETS "/" KEYS_SECRETS,
    KEYS_VERSIONS STREAM_CATALOG "/" KEYS_TEMPLATES,
    KEYS_VERSIONS STREAM_CATALOG "/" KEYS_IMAGES,
    KEYS_VERSIONS STREAM_CATALOG "/" KEYS_CODE,
    KEYS_VERSIONS STREAM_ACCESS "/" KEYS_TOKENS,
};

typedef struct {
    int64_t bytes;
    int64_t unread_keys; /* They are taken to be as large as those that were read. */
} Holding;

struct Census {
    GHashTable *holdings; /* By tenant. */
    Holding total;
    int64_t record_bytes;
};

static void add(Census *census, const char *tenant, Holding more)
{
    Holding *holding = g_hash_table_lookup(census->holdings, tenant);
    if (!holding)
        g_hash_table_insert(census->holdings, g_strdup(tenant), holding = g_new0(Holding, 1));
    holding->bytes += more.bytes;
    holding->unread_keys += more.unread_keys;
    census->total.bytes += more.bytes;
    census->total.unread_keys += more.unread_keys;
}

/* Counts a page from *from on, and all keys of the tenant that it ends with. Then moves *from past that
 * tenant, or clears it. */
static gboolean count_page(Census *census, Etcd *etcd, const char *prefix, char **from, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdRange range = { .from = *from, .to = etcd_prefix_end(arena, prefix), .limit = PAGE_KEYS };
    EtcdPage page;
    if (!etcd_read(etcd, &range, 1, arena, &page, error))
        return FALSE;
    g_clear_pointer(from, g_free);
    const char *tenant = "";
    int64_t tenant_bytes = 0, tenant_keys = 0;
    for (const EtcdPair *pair = page.pairs; pair < page.pairs + page.count; pair++) {
        const char *path = pair->key + strlen(prefix);
        const char *owner = arena_printf(arena, "%.*s", (int)strcspn(path, "/"), path);
        int64_t bytes = (int64_t)(KEY_OVERHEAD_BYTES + strlen(pair->key) + pair->value.len);
        if (!g_str_equal(owner, tenant))
            tenant_bytes = tenant_keys = 0;
        tenant = owner;
        tenant_bytes += bytes;
        tenant_keys++;
        add(census, tenant, (Holding){ .bytes = bytes });
    }
    if (!page.more || !tenant_keys)
        return TRUE;

    EtcdRange rest = { .from = etcd_key_after(arena, page.pairs[page.count - 1].key),
                       .to = etcd_prefix_end(arena, key_named(arena, prefix, tenant, "")),
                       .limit = 1 };
    if (!etcd_read(etcd, &rest, 1, arena, &page, error))
        return FALSE;
    int64_t unread = (int64_t)page.total;
    add(census, tenant, (Holding){ .bytes = tenant_bytes / tenant_keys * unread, .unread_keys = unread });
    *from = g_strdup(rest.to);
    return TRUE;
}

Census *census_take(Etcd *etcd, int64_t record_bytes, GError **error)
{
    g_autoptr(Census) census = g_new0(Census, 1);
    census->holdings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    census->record_bytes = record_bytes;
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        for (g_autofree char *from = g_strdup(prefixes[i]); from;)
            if (!count_page(census, etcd, prefixes[i], &from, error))
                return NULL;
    return g_steal_pointer(&census);
}

void census_free(Census *census)
{
    g_hash_table_unref(census->holdings);
    g_free(census);
}

/* Unread keys may be larger than those that were read. So the bytes that the estimates leave unexplained are
 * divided among the unread keys. */
int64_t census_tenant_bytes(const Census *census, const char *tenant)
{
    const Holding *holding = g_hash_table_lookup(census->holdings, tenant);
    if (!holding || !holding->unread_keys)
        return holding ? holding->bytes : 0;
    int64_t unexplained_bytes = MAX(census->record_bytes - census->total.bytes, 0);
    return MIN(holding->bytes + unexplained_bytes / census->total.unread_keys * holding->unread_keys,
               census->record_bytes);
}

int64_t census_total_bytes(const Census *census)
{
    return census->total.bytes;
}
