/* Templates that start from a snapshot. The snapshot is copied, so the template needs neither it nor its
 * runner afterwards, and each new runner begins a family of its own. */
#pragma once
#include "scheduler/core/rights.h"
#include "scheduler/state/context.h"

/* Yields. Applies a template that names a snapshot, as catalog_apply_template() does others. The snapshot's
 * runner must be within `scope`. */
gboolean prepared_apply(SchedulerContext *context, const char *tenant, AccessScope scope,
                        Api__Template *template, Arena *arena, GError **error);
