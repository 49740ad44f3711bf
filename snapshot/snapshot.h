/* Snapshots of disk images in the object store. docs/formats.md describes the objects.
 *
 * All calls yield, work on several threads, and end early if they are cancelled. Together, they hold a
 * bounded amount of memory, whatever their number and the size of the disks. */
#pragma once
#include "common/store/object.h"
#include "snapshot/chunks.h"
#include "torpor/stored/v1/objects.pb-c.h"

/* An image is like `base`, but maybe for the chunks in `dirty`. If either is NULL, nothing is known. */
typedef struct {
    const Stored__SnapshotRef *base;
    const ChunkSet *dirty;
} Likeness;

/* Stores, under `prefix`, the chunks in which the image differs from the base, and reads only the dirty ones.
 * The result names only the base's objects and those. It is whole once this returns.
 *
 * ERR_DAMAGED if the base is, unless all chunks are read: then it only means that less is shared with it. */
Stored__SnapshotRef *snapshot_write(const Vault *vault, int image, Likeness like, const char *prefix,
                                    Arena *arena, GError **error);

/* Makes the image equal to the snapshot, durably. It fetches only the chunks that differ, so the image may be
 * empty, stale or half restored. After an error the image must not be mounted. */
gboolean snapshot_restore(const Vault *vault, const Stored__SnapshotRef *snapshot, int image, Likeness like,
                          GError **error);

/* The result names only objects under `prefix`. */
Stored__SnapshotRef *snapshot_copy(const Vault *vault, const Stored__SnapshotRef *snapshot,
                                   const char *prefix, Arena *arena, GError **error);

/* A snapshot in one vault, and its copy in another. */
typedef struct {
    const Stored__SnapshotRef *original, *copy;
} Twins;

/* Copies a snapshot to a vault that has another key, and maybe another store. Unless `known` is empty, it
 * fetches only the chunks that its copy lacks. The result names only the objects of that, and new ones under
 * `prefix`. */
Stored__SnapshotRef *snapshot_carry(const Vault *from, const Stored__SnapshotRef *snapshot, const Vault *to,
                                    Twins known, const char *prefix, Arena *arena, GError **error);

/* Adds the name of each object that the snapshot needs to a set, which is to free them. */
gboolean snapshot_mark(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *names,
                       GError **error);

/* Reads and checks all of a snapshot, and adds its chunks to the count. `sound` is a set of GBytes: it has
 * the pages that need no check, and gets the others. */
gboolean snapshot_verify(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *sound,
                         uint64_t *chunks, GError **error);

static inline gboolean snapshot_is(const Stored__SnapshotRef *a, const Stored__SnapshotRef *b)
{
    return a && b && g_str_equal(a->map, b->map);
}
