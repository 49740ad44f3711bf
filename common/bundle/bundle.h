/* Code bundles: tar archives of files, folders, and links that stay inside. Everything here blocks. */
#pragma once
#include "common/base/message.h"

/* The same content gives the same bytes: times, owners and all of a mode but "executable" are left out. */
GBytes *bundle_pack(const char *folder, GError **error);
/* ERR_INVALID, naming the entry, for an archive that bundle_unpack() would refuse. */
gboolean bundle_check(Binary archive, GError **error);
/* Into an empty folder. Everything is readable by all. */
gboolean bundle_unpack(Binary archive, const char *folder, GError **error);
