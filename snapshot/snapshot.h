/* Snapshots of disk images in the object store. docs/formats.md describes the objects.
 *
 * Both calls yield, and work on several threads. Nothing else may write to the image meanwhile. */
#pragma once
#include "common/store/object.h"
#include "torpor/stored/v1/objects.pb-c.h"

/* Stores, under `prefix`, the chunks in which the image differs from `parent`, which may be NULL. The result
 * names only those objects and the parent's. It is whole once this returns. */
Stored__SnapshotRef *snapshot_write(const Vault *vault, int image, const Stored__SnapshotRef *parent,
                                    const char *prefix, Arena *arena, GError **error);

/* Makes the image equal to the snapshot, durably. It fetches only the chunks that differ, so the image may be
 * empty, stale or half restored. After an error the image must not be mounted. */
gboolean snapshot_restore(const Vault *vault, const Stored__SnapshotRef *snapshot, int image, GError **error);
