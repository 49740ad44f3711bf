#include "common/base/failpoint.h"
#include "common/base/text.h"
#include "common/loop/sync.h"
#include "common/store/backend.h"

#define PARALLEL_DELETES 8

Store *store_open(const char *url, GError **error)
{
    if (g_str_has_prefix(url, "s3://"))
        return s3_store_open(url, error);
    g_autofree char *path = g_path_is_absolute(url) ? g_strdup(url) : g_filename_from_uri(url, NULL, NULL);
    if (path)
        return folder_store_open(path, error);
    g_autofree char *shown = text_excerpt(url);
    error_set(error, ERR_INVALID,
              "the store \"%s\" is not an absolute path, a file: URL or s3://BUCKET/PREFIX", shown);
    return NULL;
}

void store_free(Store *store)
{
    store->free(store);
}

static gboolean check_key(const char *key, GError **error)
{
    if (g_ascii_isalnum(key[0]) && !key[strspn(key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._/-")] &&
        !strstr(key, "/.") && !strstr(key, "//"))
        return TRUE;
    return fail(error, ERR_INVALID, "not a valid key");
}

gboolean store_put(Store *store, const char *key, Binary data, GError **error)
{
    return (check_key(key, error) && store->put(store, key, data, error)) ||
           fail_in(error, "store %s: ", key);
}

gboolean store_check_room(Store *store, size_t bytes, GError **error)
{
    return !store->check_room || store->check_room(store, bytes, error);
}

static GBytes *get(Store *store, const char *key, StoreRange range, GError **error)
{
    GBytes *data = check_key(key, error) ? store->get(store, key, range, error) : NULL;
    if (!data)
        g_prefix_error(error, "fetch %s: ", key);
    return data;
}

GBytes *store_get(Store *store, const char *key, size_t limit_bytes, GError **error)
{
    return get(store, key, (StoreRange){ .length = limit_bytes, .whole = TRUE }, error);
}

GBytes *store_get_range(Store *store, const char *key, size_t offset, size_t length, GError **error)
{
    return get(store, key, (StoreRange){ .offset = offset, .length = length }, error);
}

gboolean store_delete(Store *store, const char *key, GError **error)
{
    return (check_key(key, error) && store->remove(store, key, error)) || fail_in(error, "delete %s: ", key);
}

static void item_clear(void *item)
{
    g_free(((StoreItem *)item)->key);
}

static GArray *list(Store *store, const char *prefix, gboolean folders, GError **error)
{
    g_assert(g_str_has_suffix(prefix, "/"));
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(StoreItem));
    g_array_set_clear_func(items, item_clear);
    if (check_key(prefix, error) && store->list(store, prefix, folders, items, error))
        return g_steal_pointer(&items);
    g_prefix_error(error, "list %s: ", prefix);
    return NULL;
}

GArray *store_list(Store *store, const char *prefix, GError **error)
{
    return list(store, prefix, FALSE, error);
}

GArray *store_list_folders(Store *store, const char *prefix, GError **error)
{
    return list(store, prefix, TRUE, error);
}

typedef struct {
    Store *store;
    const GArray *items;
} Deletion;

static gboolean delete_one(void *arg, size_t index, GError **error)
{
    const Deletion *deletion = arg;
    if (index)
        failpoint("collect-deleting");
    return store_delete(deletion->store, g_array_index(deletion->items, StoreItem, index).key, error);
}

gboolean store_delete_items(Store *store, const GArray *items, GError **error)
{
    return parallel_for(items->len, PARALLEL_DELETES, delete_one,
                        &(Deletion){ .store = store, .items = items }, error);
}
