/* Ends an instance, and then caches, sets aside or deletes its disk. The calls yield unless they say
 * otherwise. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Serves an order to end `epoch` or an older one. Without `remove_disk`, the disk stays as a cache if it can.
 */
gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error);
/* Never yields. Freezes an instance whose epoch a heartbeat has called stale, and stops it in the background.
 */
void instance_stop_soon(Instance *instance, gboolean remove_disk);

/* ---- Steps for the other actions, which hold the instance's lock */

/* Carries out ACT_END. After a failure the instance stays stale, so that a heartbeat has it ended again. */
gboolean instance_end(Instance *instance, gboolean keeps_cache, GError **error);
/* Ends the sandbox and detaches the disk, but keeps the epoch, as a reboot would. */
gboolean instance_shut_down(Instance *instance, GError **error);
/* Ends what is left of a cache's sandbox, and lets go of its disk without waiting for that to be detached. */
gboolean instance_clear_leftovers(Instance *instance, GError **error);
