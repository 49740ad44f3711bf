/* Every write of a record that all regions share leaves a stamp, which the other regions follow. Stamps are
 * in lanes, so that the copy of an image holds up no revocation. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/stored/v1/regions.pb-c.h"

#define STREAM_ACCESS "access"
#define STREAM_SECRETS "secrets"
#define STREAM_CATALOG "catalog"

/* `key` is the record's, here and below. */
char *version_key(const char *key, Arena *arena);
/* Yields. A stamp for a write of this region's: later than the one that is there, whatever the clocks say. */
Stored__Stamp *version_next(const SchedulerContext *context, const char *key, Arena *arena, GError **error);
gboolean version_is_later(const Stored__Stamp *stamp, const Stored__Stamp *other);
void version_put(Txn *txn, const char *key, const Stored__Stamp *stamp);
/* Yields. Adds the write of a record, or its deletion if that is NULL, with the next stamp. */
gboolean version_write(const SchedulerContext *context, Txn *txn, const char *key, const void *record,
                       GError **error);
/* Adds the deletion of a record that each region drops by itself. */
void version_forget(Txn *txn, const char *key);

char *version_cursor_key(const char *peer, const char *stream, Arena *arena);
/* For the write of a tenant's record. That may let it into this region, so what has been passed over is read
 * again. */
void versions_follow_again(const SchedulerContext *context, Txn *txn);
