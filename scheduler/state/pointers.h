/* The keys that lead to a runner. They follow from its records, and are written with them. */
#pragma once
#include "scheduler/state/entry.h"

/* For entry.c. */
void pointers_update(const Change *change);

/* Yields. Whether the runner is on that node, or has left it and the node may have more to report of it. */
gboolean pointers_has_been_on(Region *region, const char *node, const char *tenant, const char *name,
                              const char *id, GError **error);
