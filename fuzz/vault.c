#include "fuzz/vault.h"

#include "common/loop/loop.h"
#include "common/store/backend.h"

static GHashTable *objects;

typeof(loop_offload) __wrap_loop_offload;

gboolean __wrap_loop_offload(BlockingFunc func, void *arg, GError **error)
{
    return func(arg, error);
}

static gboolean put(Store *store, const char *key, Binary data, GError **error)
{
    g_hash_table_insert(objects, g_strdup(key), g_bytes_new(data.data, data.len));
    return TRUE;
}

static GBytes *get(Store *store, const char *key, StoreRange range, GError **error)
{
    GBytes *object = g_hash_table_lookup(objects, key);
    if (!object) {
        error_set(error, ERR_NOT_FOUND, "no such object");
        return NULL;
    }
    size_t size = g_bytes_get_size(object);
    if (range.whole ? size > range.length : range.offset + range.length > size) {
        error_set(error, ERR_DAMAGED, "damaged: it has the wrong size");
        return NULL;
    }
    return range.whole ? g_bytes_ref(object) : g_bytes_new_from_bytes(object, range.offset, range.length);
}

const Vault *fuzz_vault(void)
{
    static Store store = { .put = put, .get = get };
    static const Vault vault = { .store = &store, .tenant = "acme", .key = { .id = "fuzz" } };
    if (!objects)
        objects = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    return &vault;
}

void fuzz_put(const char *kind, const char *name, Binary content)
{
    g_autoptr(GError) error = NULL;
    object_put(fuzz_vault(), kind, name, content, &error);
    g_assert_no_error(error);
}
