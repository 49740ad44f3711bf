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

/* What is held against the limits of an image. */
typedef struct {
    uint64_t entries, data_bytes, name_bytes;
} RootfsTally;

gboolean rootfs_count(RootfsTally *tally, ArchiveEntry *entry, GError **error);
/* The names in an entry's path, none for the root. ERR_INVALID if it has "..", or is too long or too deep. */
GStrv rootfs_split_path(const char *path, GError **error);
/* Others would give orders to the overlay, or to the host's security modules. */
gboolean rootfs_keeps_attribute(const char *name);
/* Is FALSE. */
gboolean rootfs_fail_in_entry(GError **error, ArchiveEntry *entry);

/* Blocks. Reads the archive into an empty folder, or with -1 only checks it. ERR_INVALID names the entry. */
gboolean rootfs_unpack(int input, int folder, RootfsTally *tally, GError **error);
