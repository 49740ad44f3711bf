/* A new folder among the store's images, which the garbage collector leaves alone while it is being filled.
 */
#pragma once
#include "scheduler/state/context.h"

typedef struct {
    const SchedulerContext *context;
    const Vault *vault;
    char *id, *folder, *key;
    int64_t lease, revision;
    Coro *renewer;
} Import;

/* Yields. The strings are in the arena. Clear it after a failure too. `image` is NULL, or one to keep
 * meanwhile, which `txn` then holds on to. That is committed here. */
gboolean import_begin(Import *import, const SchedulerContext *context, const char *tenant,
                      Stored__ImageRef *image, Txn *txn, Arena *arena, GError **error);
/* For the transaction that names the folder: it commits only if that has been safe all along. */
void import_end(const Import *import, Txn *txn);
/* Yields. Fails once no such transaction can commit any more. */
gboolean import_check(const Import *import, GError **error);
void import_clear(Import *import);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Import, import_clear)
