#include "nodeagent/agent/running/upload_store.h"

#include <sys/stat.h>

#include "common/store/backend.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/space/eviction.h"
#include "proto/limits.h"

/* An upload up to this size may go below the floor, so that a turn can end and an idle runner make room. */
#define SMALL_UPLOAD_BYTES (4 * MIB)

typedef struct {
    Store store;
    Node *node;
    GPtrArray *keys;
    uint64_t bytes;
} UploadStore;

gboolean store_shares_disk(const char *url, const char *state_dir)
{
    g_autofree char *path = g_path_is_absolute(url) ? g_strdup(url) : g_filename_from_uri(url, NULL, NULL);
    struct stat store, state;
    return path && stat(path, &store) == 0 && stat(state_dir, &state) == 0 && store.st_dev == state.st_dev;
}

/* The error is not ERR_EXHAUSTED, which would say that a hibernation can still succeed. */
static gboolean reserve(const UploadStore *upload, Reservation *reservation, uint64_t bytes, GError **error)
{
    g_autoptr(GError) ignored = NULL;
    if (!upload->node->store_shares_disk || reservation_make(reservation, bytes, &ignored))
        return TRUE;
    g_clear_error(&ignored);
    if (upload->bytes <= SMALL_UPLOAD_BYTES && disk_space_check_copy(upload->node, bytes, &ignored))
        return TRUE;
    return fail(
        error, ERR_UNAVAILABLE,
        "the snapshot does not fit above `disk_floor`, on the disk that the store shares with the node");
}

static gboolean put(Store *store, const char *key, Binary data, GError **error)
{
    UploadStore *upload = (UploadStore *)store;
    Store *real = upload->node->store;
    g_auto(Reservation) reservation = { .node = upload->node };
    upload->bytes += data.len;
    if (!reserve(upload, &reservation, data.len, error))
        return FALSE;
    g_ptr_array_add(upload->keys, g_strdup(key));
    return real->put(real, key, data, error);
}

static GBytes *get(Store *store, const char *key, StoreRange range, GError **error)
{
    Store *real = ((UploadStore *)store)->node->store;
    return real->get(real, key, range, error);
}

static void release(Store *store)
{
    g_ptr_array_unref(((UploadStore *)store)->keys);
    g_free(store);
}

Store *upload_store_new(Node *node)
{
    UploadStore upload = { .store = { .put = put, .get = get, .free = release },
                           .node = node,
                           .keys = g_ptr_array_new_with_free_func(g_free) };
    return g_memdup2(&upload, sizeof upload);
}

/* What it cannot delete is left to the collector. */
static void delete_objects(void *arg)
{
    g_autoptr(Store) store = arg;
    const UploadStore *upload = arg;
    g_autoptr(GError) error = NULL;
    for (guint i = 0; i < upload->keys->len && !error; i++)
        store_delete(upload->node->store, upload->keys->pdata[i], &error);
}

void upload_store_take_back(Store *store)
{
    UploadStore *upload = (UploadStore *)store, *heir = (UploadStore *)upload_store_new(upload->node);
    GPtrArray *none = heir->keys;
    heir->keys = upload->keys;
    upload->keys = none;
    coro_spawn(delete_objects, heir);
}
