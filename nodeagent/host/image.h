/* An image on this node: a folder with its root, and what Torpor has put in that for it to run here. */
#pragma once
#include "common/base/message.h"
#include "torpor/stored/v1/records.pb-c.h"

#define IMAGE_ROOT "root"
#define IMAGE_TRUST "trust"
/* The image's own blank disks. Only an image that brings files for the workspace has this folder. */
#define IMAGE_BLANKS "blanks"
/* In a folder of blank disks: the files that each of them starts with. */
#define BLANK_CONTENT "content"

/* Returns the folder of the assignment's image. Only an imported image has a dot in its folder's name. */
char *image_path(const char *images_dir, const Stored__Assignment *assignment);

/* Yields. The `host` image is the node's /usr, and a small root around it that has none of the node's own
 * settings. This builds that root afresh; no sandbox may be using it. */
gboolean image_build_host(const char *images_dir, GError **error);

/* Blocks. Adds what a sandbox needs to a root that has just been unpacked. */
gboolean image_prepare_rootfs(const char *path, GError **error);
/* Blocks. Gives an imported image the certificates to trust, its own and the node's, unless it has the
 * latest. */
gboolean image_update_trust(const char *path, const char *trust_dir, GError **error);
