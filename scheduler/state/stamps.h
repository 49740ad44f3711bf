/* Every write of a record that all regions share leaves a stamp, which the other regions follow. Stamps are
 * in lanes, so that the copy of an image holds up no revocation. */
#pragma once
#include "scheduler/state/region.h"
#include "torpor/stored/v1/regions.pb-c.h"

#define LANE_ACCESS "access"
#define LANE_SECRETS "secrets"
#define LANE_CATALOG "catalog"

/* `key` is the record's, here and below. */
char *stamp_key(const char *key, Arena *arena);
/* Yields. A stamp for a write of this region's: later than the one that is there, whatever the clocks say. */
Stored__Stamp *stamp_next(const Region *region, const char *key, Arena *arena, GError **error);
gboolean stamp_is_later(const Stored__Stamp *stamp, const Stored__Stamp *other);
void stamp_put(Txn *txn, const char *key, const Stored__Stamp *stamp);
/* Yields. Adds the write of a record, or its deletion if that is NULL, with the next stamp. */
gboolean stamp_write(const Region *region, Txn *txn, const char *key, const void *record, GError **error);
/* Adds the deletion of a record that each region drops by itself. */
void stamp_forget(Txn *txn, const char *key);

char *stamp_cursor_key(const char *peer, const char *lane, Arena *arena);
/* For the write of a tenant's record. That may let it into this region, so what has been passed over is read
 * again. */
void stamps_follow_again(const Region *region, Txn *txn);
