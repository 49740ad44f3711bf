/* Images and seeds from another region. Each copy gets a folder of its own, under this region's key, as an
 * import does. Both calls yield, and add to `txn` what keeps the result from the collector; `import` must
 * last until that is committed. */
#pragma once
#include "scheduler/state/catalog/imports.h"

/* Replaces the id by this region's. Nothing is copied if the name stands for the same image here. `image` may
 * be NULL. */
gboolean copy_image(const SchedulerContext *context, const Vault *from, Stored__ImageRef *image,
                    Import *import, Txn *txn, Arena *arena, GError **error);
/* The same for a seed's own folder. */
gboolean copy_seed(const SchedulerContext *context, const Vault *from, Stored__Seed *seed, Import *import,
                   Txn *txn, Arena *arena, GError **error);
