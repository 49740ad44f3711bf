/* Every write of a record that all regions share leaves a replication version (a Stamp in etcd and on the
 * wire), which the other regions follow. Versions are grouped in streams, so that copying an image does not
 * delay the revocation of a token. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/stored/v1/regions.pb-c.h"

#define STREAM_ACCESS "access"
#define STREAM_SECRETS "secrets"
#define STREAM_CATALOG "catalog"

/* The key of a record's replication version. Here and below, `key` is the key of the record. */
char *version_key(const char *key, Arena *arena);
/* Yields. The version for a write in this region. It is later than the present one, whatever the clocks say.
 */
Stored__Stamp *version_next(const SchedulerContext *context, const char *key, Arena *arena, GError **error);
gboolean version_is_later(const Stored__Stamp *stamp, const Stored__Stamp *other);
/* Adds the write of a record's version. */
void version_put(Txn *txn, const char *key, const Stored__Stamp *stamp);
/* Yields. Adds the write of a record, or its deletion if that is NULL, with the next replication version. */
gboolean version_write(const SchedulerContext *context, Txn *txn, const char *key, const void *record,
                       GError **error);
/* Adds the deletion of a record that each region drops by itself. */
void version_forget(Txn *txn, const char *key);

/* The key under which this region notes how far it has followed a stream of another. */
char *version_cursor_key(const char *peer, const char *stream, Arena *arena);
/* For the write of a tenant's record. The write may allow the tenant in this region, so the records that were
 * skipped are fetched again. */
void versions_follow_again(const SchedulerContext *context, Txn *txn);
