/* An image as Torpor stores it: one plain tar archive of the whole root. The process must be in the C locale,
 * in which libarchive leaves names as the bytes that they are. */
#pragma once
#include <archive.h>
#include <archive_entry.h>

#include "common/base/message.h"

typedef struct archive Archive;
typedef struct archive_entry ArchiveEntry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ArchiveEntry, archive_entry_free)

/* The totals that are compared with the limits of an image. */
typedef struct {
    uint64_t entries, data_bytes, name_bytes;
} RootfsTally;

gboolean rootfs_count(RootfsTally *tally, ArchiveEntry *entry, GError **error);
/* Splits an entry's path into names; the root has none. Fails with ERR_INVALID if the path has "..", or is
 * too long or too deep. */
GStrv rootfs_split_path(const char *path, GError **error);
/* Whether an extended attribute is kept. The other attributes could control overlayfs or the host's security
 * modules. */
gboolean rootfs_keeps_attribute(const char *name);
/* Adds the entry's name to the error, and returns FALSE. */
gboolean rootfs_fail_in_entry(GError **error, ArchiveEntry *entry);

/* Blocks. Unpacks the archive into an empty folder, or only checks it if `folder` is -1. ERR_INVALID names
 * the entry at fault. */
gboolean rootfs_unpack(int input, int folder, RootfsTally *tally, GError **error);
