/* Images and seeds from another region. Each copy gets a folder of its own, under this region's key, as an
 * import does. Both calls yield, and add to `txn` what keeps the result from the garbage collector; `import`
 * must last until that is committed. */
#pragma once
#include "scheduler/state/catalog/imports.h"

/* Copies an image, and replaces its id by this region's. Nothing is copied if the name stands for the same
 * image here. `image` may be NULL. */
gboolean copy_image(const SchedulerContext *context, const Vault *from, Stored__ImageRef *image,
                    Import *import, Txn *txn, Arena *arena, GError **error);
/* Copies the folder of a prepared template's seed, and replaces its id by this region's. */
gboolean copy_seed(const SchedulerContext *context, const Vault *from, Stored__Seed *seed, Import *import,
                   Txn *txn, Arena *arena, GError **error);
