/* Empty disks. Copying one is several times quicker than making one, so `folder` keeps one of each size. */
#pragma once
#include <stdint.h>

#include "common/base/error.h"

/* In that folder: what they are made from. */
#define BLANK_CONTENT "content"

/* Yields. Replaces the content of the image. The size is rounded up to whole MiB. */
gboolean blank_copy(const char *folder, uint64_t size_bytes, int image, GError **error);
/* The same for the image in a runner's folder, which is made if need be. */
gboolean blank_make_disk(const char *folder, uint64_t size_bytes, const char *runner_folder, GError **error);
