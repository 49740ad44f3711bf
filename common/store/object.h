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

/* An object of one frame. Both yield. ERR_DAMAGED if it is missing too: whoever has its name expects it. The
 * first returns the object's size, or zero. */
size_t object_put(const Vault *vault, const char *kind, const char *name, Binary content, GError **error);
GBytes *object_get(const Vault *vault, const char *kind, const char *name, size_t limit_bytes,
                   GError **error);

/* Yields. ERR_PRECONDITION if the object's header names another data key, as when two clusters share a store,
 * and ERR_DAMAGED if it has none. */
gboolean object_check_key(const Vault *vault, const StoreItem *item, GError **error);

/* The parts, for objects of many frames. They are safe from any thread. */
GByteArray *object_begin(const Vault *vault, const char *kind);
GBytes *frame_seal(const Key *key, Binary context, Binary content);
GBytes *frame_open(const Key *key, Binary context, Binary frame, size_t limit_bytes, GError **error);
