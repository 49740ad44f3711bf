/* Tells a node that is gone from a control plane that was. */
#pragma once
#include "scheduler/state/context.h"

/* Both yield. The first marks the nodes that are lost; the second drops the records of removed ones. */
gboolean loss_find(const SchedulerContext *context, GError **error);
gboolean loss_forget(const SchedulerContext *context, GError **error);
