/* A runner's disk on this node: a sparse ext4 image on a loop device. It is mounted in no namespace but its
 * sandbox's, and the device detaches by itself when the last user is gone. Calls yield, and cannot be
 * cancelled, unless they say that they block. */
#pragma once
#include <stdint.h>

#include "common/base/error.h"

typedef struct Volume Volume;

/* Opens the image in `folder`, which is created empty if need be, once no device is attached to it any more.
 */
int volume_open_image(const char *folder, GError **error);
/* Makes the image durable. Blocks. */
gboolean volume_sync_image(const char *folder, GError **error);

/* Finds the device that the image is on, or attaches one. ERR_DAMAGED if the image is missing or unusable. */
Volume *volume_attach(const char *folder, GError **error);
/* Only finds. NULL with no error if the image is on no device. */
Volume *volume_find(const char *folder, GError **error);
void volume_free(Volume *volume);

/* Unique among the volumes that are attached on this host. */
unsigned volume_number(const Volume *volume);
/* Blocks. A new mount, attached nowhere. */
int volume_mount(const Volume *volume, GError **error);

/* Returns the image, to be read while the volume stays frozen; that is until volume_thaw(), even if this
 * process dies. ERR_DAMAGED if the volume has had an I/O error. */
int volume_freeze(Volume *volume, GError **error);
gboolean volume_thaw(Volume *volume, GError **error);
