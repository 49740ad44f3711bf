/* An ephemeral runner's log is encrypted with a key of its own. That key is only in the runner's record, and
 * is deleted with it. Both calls yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Gives a new runner the id of its tenant's key, and if it is ephemeral a key of its own. */
gboolean own_key_issue(RunnerChange *change, GError **error);
/* The vault of a runner's log. */
gboolean own_key_open(const SchedulerContext *context, const Stored__Runner *runner, Vault *vault,
                      GError **error);
