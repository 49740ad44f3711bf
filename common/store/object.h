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

/* An object of one frame. Both yield. ERR_DAMAGED if it is missing too: whoever has its name expects it. */
gboolean object_put(const Vault *vault, const char *kind, const char *name, Binary content, GError **error);
GBytes *object_get(const Vault *vault, const char *kind, const char *name, size_t limit_bytes,
                   GError **error);

/* The parts, for objects of many frames. They are safe from any thread. */
GByteArray *object_begin(const Vault *vault, const char *kind);
GBytes *frame_seal(const Key *key, Binary context, Binary content);
GBytes *frame_open(const Key *key, Binary context, Binary frame, size_t limit_bytes, GError **error);
