/* An ephemeral runner's log is under a key of its own. That is only in its record, and goes with it. Both
 * yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Gives a new runner the id of its tenant's key, and if it is ephemeral a key of its own. */
gboolean own_key_issue(RunnerChange *change, GError **error);
/* The vault of a runner's log. */
gboolean own_key_open(const SchedulerContext *context, const Stored__Runner *runner, Vault *vault,
                      GError **error);
