/* A runner's disk on this node: a sparse ext4 image on a loop device. It is mounted in no namespace but its
 * sandbox's, and the device detaches by itself when the last user is gone. Calls yield, and cannot be
 * cancelled, unless they say that they block. */
#pragma once
#include <sys/stat.h>

#include "ebpf/loader/tracker.h"

typedef struct Volume Volume;

/* Opens the image in `folder`, which is created empty if need be, once no device is attached to it any more.
 */
int volume_open_image(const char *folder, GError **error);
/* Blocks. All zeros if there is no image. */
struct stat volume_image_status(const char *folder);
/* Whether the folder has an image that is not empty. */
gboolean volume_has_image(const char *folder);
/* Makes the image durable. Blocks. */
gboolean volume_sync_image(const char *folder, GError **error);

/* Replays the journal of an image that is on no device, and mends its file system. Without `may_drop_files`,
 * it fails on damage that cannot be mended without a risk to files. */
gboolean volume_repair(const char *folder, gboolean may_drop_files, GError **error);

/* Finds the device that the image is on, or attaches one, whose writes are tracked. ERR_DAMAGED if the image
 * is missing or unusable. */
Volume *volume_attach(const char *folder, const Tracker *tracker, GError **error);
/* Only finds. NULL with no error if the image is on no device. */
Volume *volume_find(const char *folder, GError **error);
void volume_free(Volume *volume);
/* Renames its folder, over one that is empty. */
gboolean volume_move(Volume *volume, const char *folder, GError **error);

/* Unique among the volumes that are attached on this host. */
unsigned volume_number(const Volume *volume);
/* Unique among all that have been since the host was booted. */
uint64_t volume_sequence(const Volume *volume);
/* Never yields. What its files take. Zero if that cannot be told. */
uint64_t volume_used_bytes(const Volume *volume);
/* Blocks. A file at its top, which no sandbox can reach. */
GBytes *volume_read_file(const Volume *volume, const char *name, size_t limit_bytes, GError **error);
/* Blocks. A new mount, attached nowhere. */
int volume_mount(const Volume *volume, GError **error);

/* The image, for direct I/O. It is consistent only while the volume is frozen. */
int volume_read_image(const Volume *volume, GError **error);

/* Never yields. ERR_DAMAGED if the volume has had an I/O error. Flushing and freezing then fail in the same
 * way. */
gboolean volume_check(const Volume *volume, GError **error);
/* Writes out what is dirty. */
gboolean volume_flush(Volume *volume, GError **error);
/* Turns the journal, and the blocks that were free at the last flush, into holes. */
gboolean volume_trim(Volume *volume, GError **error);
/* Blocks. Trims all but the journal, and so works on a frozen volume too. */
gboolean volume_trim_free_blocks(const Volume *volume, GError **error);
/* Writers wait until volume_thaw(), even if this process dies. */
gboolean volume_freeze(Volume *volume, GError **error);
gboolean volume_thaw(Volume *volume, GError **error);
