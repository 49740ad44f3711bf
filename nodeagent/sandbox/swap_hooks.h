/* The short jobs of a swap that run inside a sandbox. Each yields, is bounded by the assignment's
 * swap_timeout, and leaves the end of what it has printed in `output`. One that runs and fails is
 * ERR_PRECONDITION. */
#pragma once
#include "nodeagent/sandbox/sandbox.h"

/* Runs the template's check in a sandbox that is made for it: the assignment's image, code and limits, an
 * empty disk and no network. */
gboolean swap_hook_check(const Host *host, const Stored__Assignment *assignment, GByteArray *output,
                         GError **error);
/* Runs the template's purge in the runner's own sandbox. */
gboolean swap_hook_purge(const Sandbox *sandbox, const char *folder, const Stored__Assignment *assignment,
                         GByteArray *output, GError **error);
/* Runs the purge, and only logs a failure. This is for code that has to run even if caches cannot be emptied.
 */
void swap_hook_try_purge(const Sandbox *sandbox, const char *folder, const Stored__Assignment *assignment);
