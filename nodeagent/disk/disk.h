/* A runner's disk on this node: a sparse ext4 file on a loop device, which no other module knows of. It is
 * mounted in no namespace but its sandbox's, and the device detaches by itself when the last user is gone.
 * Calls yield, and cannot be cancelled, unless they say that they block. */
#pragma once
#include <sys/stat.h>

#include "nodeagent/disk/changes.h"

typedef struct Disk Disk;

/* Opens the disk file in `folder`, which is created empty if need be, once no device is attached to it any
 * more. */
int disk_open_file(const char *folder, GError **error);
/* Blocks. All zeros if there is no disk file. */
struct stat disk_file_status(const char *folder);
/* Whether the folder has a disk file that is not empty. */
gboolean disk_has_file(const char *folder);
/* Makes the disk file durable. Blocks. */
gboolean disk_sync_file(const char *folder, GError **error);

/* Replays the journal of a disk file that is on no device, and repairs its file system. Without
 * `may_drop_files`, it fails on damage that cannot be repaired without a risk to files. */
gboolean disk_repair(const char *folder, gboolean may_drop_files, GError **error);

/* Finds the device that the disk file is on, or attaches one, whose writes are tracked. ERR_DAMAGED if the
 * disk file is missing or unusable. */
Disk *disk_attach(const char *folder, const Tracker *tracker, GError **error);
/* Finds the device that the disk file is on. Returns NULL, with no error, if there is none. */
Disk *disk_find(const char *folder, GError **error);
void disk_free(Disk *disk);
/* Renames the disk's folder. An empty folder of the new name is replaced. */
gboolean disk_move(Disk *disk, const char *folder, GError **error);

/* Never yields. A small number that no other disk on this host has while this one is attached. */
unsigned disk_slot(const Disk *disk);
/* Blocks. What changes.h needs to tell which chunks of the disk were written. It borrows `folder`. */
TrackedDisk disk_tracked(const Disk *disk, const char *folder, const Tracker *tracker);
/* Never yields. Drops the tracker's record of a disk that is about to be deleted. */
void disk_forget_changes(const Disk *disk, const Tracker *tracker);
/* Never yields. What its files take. Zero if that cannot be told. */
uint64_t disk_used_bytes(const Disk *disk);
/* Blocks. A file at its top, which no sandbox can reach. */
GBytes *disk_read_file(const Disk *disk, const char *name, size_t limit_bytes, GError **error);
/* Blocks. A new mount, attached nowhere. */
int disk_mount(const Disk *disk, GError **error);

/* The disk file, for direct I/O. It is consistent only while the disk is frozen. */
int disk_open_for_reading(const Disk *disk, GError **error);

/* Never yields. ERR_DAMAGED if the disk has had an I/O error. Flushing and freezing then fail in the same
 * way. */
gboolean disk_check(const Disk *disk, GError **error);
/* Writes out what is dirty. */
gboolean disk_flush(Disk *disk, GError **error);
/* Turns the journal, and the blocks that were free at the last flush, into holes. */
gboolean disk_trim(Disk *disk, GError **error);
/* Blocks. Trims all but the journal, and so works on a frozen disk too. */
gboolean disk_trim_free_blocks(const Disk *disk, GError **error);
/* Writers wait until disk_thaw(), even if this process dies. */
gboolean disk_freeze(Disk *disk, GError **error);
gboolean disk_thaw(Disk *disk, GError **error);
