/* The one check that keeps an old instance from writing. */
#pragma once
#include "torpor/stored/v1/records.pb-c.h"

#include <glib.h>

/* Whether the instance of that epoch, on that node, is the runner's. Tests replace this at link time, to show
 * that they notice. */
gboolean fence_admits(const Stored__Runner *runner, uint64_t epoch, const char *node);
