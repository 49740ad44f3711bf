/* Templates that start from a snapshot. That is copied, so the template needs neither it nor its runner, and
 * the new runners are of no family but their own. */
#pragma once
#include "scheduler/state/region.h"

/* Yields. As catalog_apply_template(), for one that names a snapshot. */
gboolean prepared_apply(Region *region, const char *tenant, Api__Template *template, Arena *arena,
                        GError **error);
