/* Empty disks. Copying one is several times quicker than making one, so `folder` keeps one of each size. */
#pragma once
#include <stdint.h>

#include "common/base/error.h"

/* Yields. Replaces the content of the disk file. The size is rounded up to whole MiB. */
gboolean blank_copy(const char *folder, uint64_t size_bytes, int disk_file, GError **error);
/* Yields. Makes a runner's folder if need be, and puts an empty disk into it. */
gboolean blank_make_disk(const char *folder, uint64_t size_bytes, const char *runner_folder, GError **error);
