#include "scheduler/state/catalog/images.h"

#include "common/base/text.h"
#include "proto/limits.h"
#include "scheduler/state/cluster/versions.h"

char *image_name(const Stored__ImageRef *image)
{
    return image ? image->name : HOST_IMAGE;
}

char *image_digest(const Stored__ImageRef *image)
{
    return image ? image->digest : "";
}

gboolean image_check_own_name(const char *name, GError **error)
{
    return name_check("image", name, error) &&
           (!g_str_equal(name, HOST_IMAGE) ||
            fail(error, ERR_INVALID, "the image \"%s\" is built in and cannot be changed", name));
}

Stored__ImageRef *image_find(const SchedulerContext *context, const char *tenant, const char *name, Txn *txn,
                             Arena *arena, GError **error)
{
    Stored__ImageRef *image = message_new(arena, &stored__image_ref__descriptor);
    image->name = arena_strdup(arena, name);
    if (g_str_equal(name, HOST_IMAGE))
        return image;
    const char *key = key_named(arena, KEYS_IMAGES, tenant, name);
    int64_t revision = 0;
    const Stored__Image *record =
        name_check("image", name, error)
            ? etcd_get_with_revision(context->etcd, key, &stored__image__descriptor, &revision, arena, error)
            : NULL;
    if (!record && !*error)
        error_set(error, ERR_NOT_FOUND, "there is no image \"%s\"; see `torpor image import`", name);
    if (!record)
        return NULL;
    if (txn)
        txn_require(txn, key, revision);
    image->id = record->id;
    image->digest = record->image->digest;
    return image;
}

static gboolean check_unnamed(void *name, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Template *record = etcd_decode(pair, &stored__template__descriptor, arena, error);
    return record &&
           (record->seed || !g_str_equal(record->template_->image, name) ||
            fail(error, ERR_PRECONDITION, "template \"%s\" has this image; change or delete that first",
                 record->template_->name));
}

gboolean image_delete(const SchedulerContext *context, const char *tenant, const char *name, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    if (!image_check_own_name(name, error) || !image_find(context, tenant, name, NULL, arena, error) ||
        !etcd_scan(context->etcd, key_named(arena, KEYS_TEMPLATES, tenant, ""), NULL, check_unnamed,
                   (void *)name, error))
        return FALSE;
    return version_write(context, txn, key_named(arena, KEYS_IMAGES, tenant, name), NULL, error) &&
           txn_commit(txn, context->etcd, error) != 0;
}
