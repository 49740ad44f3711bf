/* A user namespace like a sandbox's, to try things on. */
#pragma once
#include "common/base/error.h"

/* Returns a descriptor of a new user namespace. The namespace ends when the descriptor is closed. */
int userns_make(GError **error);
