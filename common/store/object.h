/* The framing of every stored object: a header in the clear, then frames, each compressed and encrypted by
 * itself. docs/formats.md has the layout. */
#pragma once
#include "common/crypto/crypto.h"
#include "common/store/store.h"

/* One tenant's view of the store. */
typedef struct {
    Store *store;
    const char *tenant;
    Key key;
} Vault;

static inline void vault_clear(Vault *vault)
{
    key_wipe(&vault->key);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Vault, vault_clear)

/* These write and read an object of one frame, and both yield. object_put() returns the object's size, or
 * zero. object_get() reports a missing object as ERR_DAMAGED, because some record refers to it. */
size_t object_put(const Vault *vault, const char *kind, const char *name, Binary content, GError **error);
GBytes *object_get(const Vault *vault, const char *kind, const char *name, size_t limit_bytes,
                   GError **error);

/* Yields. ERR_PRECONDITION if the object's header names another data key, as when two clusters share a store,
 * and ERR_DAMAGED if it has none. */
gboolean object_check_key(const Vault *vault, const StoreItem *item, GError **error);

/* The steps for building and reading objects of many frames. Any thread may call them. */
GByteArray *object_begin(const Vault *vault, const char *kind);
GBytes *frame_seal(const Key *key, Binary context, Binary content);
GBytes *frame_open(const Key *key, Binary context, Binary frame, size_t limit_bytes, GError **error);
