#include "scheduler/state/tenants/access.h"

#include "common/base/text.h"
#include "scheduler/etcd/mirror.h"

struct Access {
    GHashTable *tokens, *tenants; /* Of Item, by the last part of the key. */
    GHashTable *reserved;         /* The names of pools. */
    int64_t revision;
};

typedef struct {
    Arena *arena;
    void *record;
} Item;

static void free_item(void *item)
{
    arena_free(((Item *)item)->arena);
}

static void reset(void *arg, int64_t revision)
{
    Access *access = arg;
    g_hash_table_remove_all(access->tokens);
    g_hash_table_remove_all(access->tenants);
    g_hash_table_remove_all(access->reserved);
    access->revision = revision;
}

static void reserve(void *name, void *item, void *reserved)
{
    const Api__Tenant *tenant = ((const Stored__Tenant *)((Item *)item)->record)->tenant;
    for (size_t i = 0; i < tenant->n_pools; i++)
        g_hash_table_add(reserved, g_strdup(tenant->pools[i]));
}

static void change(void *arg, const EtcdPair *pair)
{
    Access *access = arg;
    gboolean is_token = g_str_has_prefix(pair->key, KEYS_TOKENS);
    GHashTable *items = is_token ? access->tokens : access->tenants;
    const char *name = strrchr(pair->key, '/') + 1;
    access->revision = MAX(access->revision, pair->revision);
    if (g_hash_table_remove(items, name) && !is_token) {
        g_hash_table_remove_all(access->reserved);
        g_hash_table_foreach(items, reserve, access->reserved);
    }
    Item item = { .arena = arena_new() };
    item.record =
        mirror_decode(pair, is_token ? &stored__token__descriptor : &stored__tenant__descriptor, item.arena);
    if (!item.record) {
        arena_free(item.arena);
        return;
    }
    g_hash_table_insert(items, g_strdup(name), arena_copy(item.arena, &item, sizeof item));
    if (!is_token)
        reserve(NULL, &item, access->reserved);
}

Access *access_follow(Etcd *etcd)
{
    Access *access = g_new0(Access, 1);
    *access = (Access){ .tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_item),
                        .tenants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_item),
                        .reserved = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
    mirror_start(etcd, &(Mirror){ .prefix = KEYS_ACCESS,
                                  .changes_only = FALSE,
                                  .reset = reset,
                                  .changed = change,
                                  .context = access });
    return access;
}

void access_catch_up(const Access *access, int64_t revision)
{
    mirror_await(&access->revision, revision);
}

const Stored__Token *access_token(const Access *access, const char *id)
{
    const Item *item = g_hash_table_lookup(access->tokens, id);
    return item ? item->record : NULL;
}

GList *access_tokens(const Access *access)
{
    GList *list = g_hash_table_get_values(access->tokens);
    for (GList *link = list; link; link = link->next)
        link->data = ((Item *)link->data)->record;
    return list;
}

const Api__Tenant *access_tenant(const Access *access, const char *name)
{
    static const Api__Tenant unlimited = API__TENANT__INIT;
    const Item *item = g_hash_table_lookup(access->tenants, name);
    return item ? ((const Stored__Tenant *)item->record)->tenant : &unlimited;
}

gboolean access_check_pool(const Access *access, const char *tenant, const char *pool, GError **error)
{
    const Api__Tenant *settings = access_tenant(access, tenant);
    return !g_hash_table_contains(access->reserved, pool) ||
           texts_have(settings->pools, settings->n_pools, pool) ||
           fail(error, ERR_DENIED, "pool %s is reserved for another tenant", pool);
}

gboolean access_allows_region(const Access *access, const char *tenant, const char *region_name)
{
    const Api__Tenant *settings = access_tenant(access, tenant);
    return !settings->n_regions || texts_have(settings->regions, settings->n_regions, region_name);
}

gboolean access_check_region(const Access *access, const char *tenant, const char *region_name,
                             GError **error)
{
    return access_allows_region(access, tenant, region_name) ||
           fail(error, ERR_DENIED, "tenant %s is confined to other regions than %s", tenant, region_name);
}
