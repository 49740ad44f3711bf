/* The short jobs of a swap that run inside a sandbox. Each yields, is bounded by the assignment's
 * swap_timeout, and leaves the end of what it has printed in `output`. One that runs and fails is
 * ERR_PRECONDITION. */
#pragma once
#include "nodeagent/host/sandbox.h"

/* In a sandbox that is made for it: the assignment's image, code and limits, an empty disk and no network. */
gboolean errand_check(const Host *host, const Stored__Assignment *assignment, GByteArray *output,
                      GError **error);
/* In the runner's own, whose folder that is. */
gboolean errand_purge(const Host *host, const char *folder, const Stored__Assignment *assignment,
                      GByteArray *output, GError **error);
/* For code that has to run, even if the caches of other code cannot be emptied. */
void errand_try_purge(const Host *host, const char *folder, const Stored__Assignment *assignment);
