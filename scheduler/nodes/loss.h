/* Distinguishes a dead node from an outage of the control plane. */
#pragma once
#include "scheduler/state/context.h"

/* Yields. Marks the nodes that are lost. */
gboolean loss_find(SchedulerContext *context, GError **error);
/* Yields. Drops the records of removed nodes. */
gboolean loss_forget(SchedulerContext *context, GError **error);
