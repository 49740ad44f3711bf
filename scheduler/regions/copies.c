#include "scheduler/regions/copies.h"

#include "common/loop/sync.h"
#include "common/store/layout.h"
#include "proto/limits.h"
#include "scheduler/state/catalog/images.h"
#include "snapshot/snapshot.h"

#define PARTS_AT_ONCE 3
#define LIMIT_MANIFEST_BYTES MIB

typedef struct {
    const Vault *from;
    const char *folder;
    const Import *import;
} Copy;

static GBytes *copy_object(const Copy *copy, const char *name, size_t limit_bytes, GError **error)
{
    g_autofree char *source = g_strconcat(copy->folder, name, NULL),
                    *target = g_strconcat(copy->import->folder, name, NULL);
    g_autoptr(GBytes) content = object_get(copy->from, "image", source, limit_bytes, error);
    return content && object_put(copy->import->vault, "image", target, binary_from_bytes(content), error)
               ? g_steal_pointer(&content)
               : NULL;
}

static gboolean copy_part(void *copy, size_t index, GError **error)
{
    g_autofree char *name = g_strdup_printf("%zu", index);
    g_autoptr(GBytes) part = copy_object(copy, name, IMAGE_PART_BYTES, error);
    return part != NULL;
}

static gboolean begin(const SchedulerContext *context, const Vault *from, Import *import, Txn *last,
                      Arena *arena, GError **error)
{
    g_autoptr(Txn) first = txn_new();
    if (!import_begin(import, context, from->tenant, NULL, first, arena, error))
        return FALSE;
    import_end(import, last);
    return TRUE;
}

gboolean copy_image(const SchedulerContext *context, const Vault *from, Stored__ImageRef *image,
                    Import *import, Txn *txn, Arena *arena, GError **error)
{
    if (!image || !*image->id)
        return TRUE;
    g_autoptr(GError) cause = NULL;
    const Stored__ImageRef *own = image_find(context, from->tenant, image->name, txn, arena, &cause);
    if (own && g_str_equal(own->digest, image->digest)) {
        image->id = own->id;
        return TRUE;
    }
    if (cause && !error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);

    Copy copy = { .from = from,
                  .folder = arena_take(arena, layout_image(from->tenant, image->id)),
                  .import = import };
    g_autoptr(GBytes) encoded = begin(context, from, import, txn, arena, error)
                                    ? copy_object(&copy, LAYOUT_MANIFEST, LIMIT_MANIFEST_BYTES, error)
                                    : NULL;
    const Stored__ImageManifest *manifest =
        encoded ? record_decode(arena, &stored__image_manifest__descriptor, g_bytes_get_data(encoded, NULL),
                                g_bytes_get_size(encoded), error)
                : NULL;
    image->id = import->id;
    return (manifest && parallel_for(manifest->parts, PARTS_AT_ONCE, copy_part, &copy, error)) ||
           fail_in(error, "copy the image \"%s\": ", image->name);
}

gboolean copy_seed(const SchedulerContext *context, const Vault *from, Stored__Seed *seed, Import *import,
                   Txn *txn, Arena *arena, GError **error)
{
    if (!begin(context, from, import, txn, arena, error))
        return FALSE;
    seed->id = import->id;
    seed->snapshot->ref = snapshot_reencrypt(from, seed->snapshot->ref, import->vault, (SnapshotPair){ 0 },
                                             import->folder, arena, error);
    return seed->snapshot->ref != NULL;
}
