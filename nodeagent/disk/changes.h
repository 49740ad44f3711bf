/* What is known of how a runner's disk file differs from a snapshot: the tracker's bitmap of its device, and
 * a note in its folder with the bits that have been taken from there. Whatever is in doubt counts as unknown,
 * and then the disk file is hashed. Calls block, and `tracker` may be NULL. */
#pragma once
#include "ebpf/loader/tracker.h"
#include "snapshot/snapshot.h"

/* ---- While the disk file is on no device */

/* The result lasts as long as the arena. *is_clean is set if the disk file can stand for the base as it is.
 */
DiskBaseline changes_recall(const char *folder, int disk_file, gboolean *is_clean, Arena *arena);
/* The disk file has just been made equal to `base`. With NULL, nothing is known of it. */
void changes_restart(const char *folder, int disk_file, const Stored__SnapshotRef *base);
/* Before anything is written to a new device. */
gboolean changes_watch(const Tracker *tracker, const char *folder, int disk_file, uint64_t device,
                       GError **error);
/* After the device has gone. `last` is NULL, or the snapshot since which no process has run. */
void changes_close(const Tracker *tracker, const char *folder, int disk_file,
                   const Stored__SnapshotRef *last);

/* ---- While it is on a device */

typedef struct {
    const Tracker *tracker;
    const char *folder;
    uint64_t device, size_bytes;
} TrackedDisk;

/* After a flush: whether it is known to be like the last snapshot that was committed. */
gboolean changes_are_none(const TrackedDisk *disk);

typedef struct {
    /* Written since the last snapshot that was committed, and since the last call. NULL if that is unknown.
     */
    ChunkSet *since_committed, *since_taken;
    gboolean is_tracked; /* The next call will know `since_taken`. */
} DirtyChunks;

void dirty_chunks_clear(DirtyChunks *taken);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DirtyChunks, dirty_chunks_clear)

/* The disk must be frozen. */
gboolean changes_take(const TrackedDisk *disk, DirtyChunks *taken, GError **error);
/* All that has been taken is in that snapshot, and no later one will have an older parent. */
void changes_mark_committed(const TrackedDisk *disk, const Stored__SnapshotRef *snapshot);
