/* Snapshots of disk files in the object store. docs/formats.md describes the objects.
 *
 * All calls yield, work on several threads, and end early if they are cancelled. The memory that they hold
 * in total is bounded, however many calls run and however large the disks are. */
#pragma once
#include "common/store/object.h"
#include "snapshot/chunks.h"
#include "torpor/stored/v1/objects.pb-c.h"

/* What is known about a disk file: it equals `base`, except perhaps for the chunks in `dirty`. If either
 * is NULL, nothing is known. */
typedef struct {
    const Stored__SnapshotRef *base;
    const ChunkSet *dirty;
} DiskBaseline;

/* Stores under `prefix` the chunks in which the disk file differs from the base, and reads only the dirty
 * chunks. The result refers only to the base's objects and the new ones, and is complete when the call
 * returns.
 *
 * A damaged base fails the call with ERR_DAMAGED. The exception is when all chunks are read anyway: the
 * snapshot then just shares less with the base. */
Stored__SnapshotRef *snapshot_write(const Vault *vault, int disk_file, DiskBaseline baseline,
                                    const char *prefix, Arena *arena, GError **error);

/* Makes the disk file equal to the snapshot, and syncs it. Only the chunks that differ are fetched, so the
 * file may be empty, stale or half restored. After an error the file must not be mounted. */
gboolean snapshot_restore(const Vault *vault, const Stored__SnapshotRef *snapshot, int disk_file,
                          DiskBaseline baseline, GError **error);

/* Copies a snapshot within its vault, so that the result refers only to objects under `prefix`. */
Stored__SnapshotRef *snapshot_copy(const Vault *vault, const Stored__SnapshotRef *snapshot,
                                   const char *prefix, Arena *arena, GError **error);

/* A snapshot in one vault, and its copy in another. */
typedef struct {
    const Stored__SnapshotRef *original, *copy;
} SnapshotPair;

/* Copies a snapshot to a vault that has another key, and perhaps another store. If `known` holds an
 * earlier copy, only the chunks that this copy lacks are fetched. The result refers only to that copy's
 * objects and to new ones under `prefix`. */
Stored__SnapshotRef *snapshot_reencrypt(const Vault *from, const Stored__SnapshotRef *snapshot,
                                        const Vault *to, SnapshotPair known, const char *prefix, Arena *arena,
                                        GError **error);

/* Adds the name of each object that the snapshot needs to the set `names`, which must free its keys. */
gboolean snapshot_mark(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *names,
                       GError **error);

/* Reads and checks a whole snapshot, and adds the number of checked chunks to *chunks. `verified` is a set
 * of page digests, as GBytes. Pages in the set are skipped, and pages that pass are added to it. */
gboolean snapshot_verify(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *verified,
                         uint64_t *chunks, GError **error);

static inline gboolean snapshot_is(const Stored__SnapshotRef *a, const Stored__SnapshotRef *b)
{
    return a && b && g_str_equal(a->map, b->map);
}
