/* What is known of how a runner's disk image differs from a snapshot: the tracker's bitmap of its device, and
 * a note in its folder with the bits that have been taken from there. Whatever is in doubt counts as unknown,
 * and then the image is hashed. Calls block, and `tracker` may be NULL. */
#pragma once
#include "ebpf/loader/tracker.h"
#include "snapshot/snapshot.h"

/* ---- While the image is on no device */

/* The result lasts as long as the arena. *is_clean is set if the image can stand for the base as it is. */
Likeness changes_recall(const char *folder, int image, gboolean *is_clean, Arena *arena);
/* The image has just been made equal to `base`. With NULL, nothing is known of it. */
void changes_restart(const char *folder, int image, const Stored__SnapshotRef *base);
/* Before anything is written to a new device. */
gboolean changes_watch(const Tracker *tracker, const char *folder, int image, uint64_t device,
                       GError **error);
/* After the device has gone. `last` is NULL, or the snapshot since which no process has run. */
void changes_close(const Tracker *tracker, const char *folder, int image, const Stored__SnapshotRef *last);

/* ---- While it is on a device */

typedef struct {
    const Tracker *tracker;
    const char *folder;
    uint64_t device, size_bytes;
} Watched;

/* After a flush: whether it is known to be like the last snapshot that was settled. */
gboolean changes_are_none(const Watched *disk);

typedef struct {
    /* Written since the last snapshot that was settled, and since the last call. NULL if that is unknown. */
    ChunkSet *since_settled, *since_taken;
    gboolean is_tracked; /* The next call will know the second. */
} Taken;

void taken_clear(Taken *taken);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Taken, taken_clear)

/* The volume must be frozen. */
gboolean changes_take(const Watched *disk, Taken *taken, GError **error);
/* All that has been taken is in that snapshot, and no later one will have an older parent. */
void changes_settle(const Watched *disk, const Stored__SnapshotRef *snapshot);
