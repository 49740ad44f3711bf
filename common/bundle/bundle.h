/* Code bundles: tar archives of files, folders, and links that stay inside. Everything here blocks. */
#pragma once
#include "common/base/message.h"

/* The same content always gives the same archive, because times, owners and all mode bits except "executable"
 * are left out. */
GBytes *bundle_pack(const char *folder, GError **error);
/* Fails with ERR_INVALID, and names the entry, if bundle_unpack() would refuse the archive. */
gboolean bundle_check(Binary archive, GError **error);
/* Unpacks into an empty folder. Every user can read the result. */
gboolean bundle_unpack(Binary archive, const char *folder, GError **error);
