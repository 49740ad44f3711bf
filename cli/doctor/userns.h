/* A user namespace like a sandbox's, to try things on. */
#pragma once
#include "common/base/error.h"

/* Returns a descriptor, which alone keeps it in being. */
int userns_make(GError **error);
