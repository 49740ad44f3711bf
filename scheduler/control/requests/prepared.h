/* Templates that start from a snapshot. That is copied, so the template needs neither it nor its runner, and
 * the new runners are of no family but their own. */
#pragma once
#include "scheduler/core/rights.h"
#include "scheduler/state/context.h"

/* Yields. As catalog_apply_template(), for one that names a snapshot. */
gboolean prepared_apply(SchedulerContext *context, const char *tenant, AccessScope scope,
                        Api__Template *template, Arena *arena, GError **error);
