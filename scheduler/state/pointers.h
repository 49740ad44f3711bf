/* The keys that lead to a runner. They follow from its records, and are written with them. */
#pragma once
#include "scheduler/state/entry.h"

/* For entry.c. It may yield. */
gboolean pointers_update(const Change *change, GError **error);

/* Yields. Whether the runner is on that node, or has left it in the last day. */
gboolean pointers_has_been_on(Region *region, const char *node, const char *tenant, const char *name,
                              const char *id, GError **error);
