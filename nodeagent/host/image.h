/* The `host` image: the node's /usr, and a small root around it that has none of the node's own settings. */
#pragma once
#include "common/base/error.h"

/* Yields. Builds that root afresh; no sandbox may be using it. */
gboolean image_build_host(const char *path, GError **error);
