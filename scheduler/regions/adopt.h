/* Stores one record that another region replicates, with the objects that it needs. */
#pragma once
#include "scheduler/regions/remote_regions.h"

/* Yields. It does nothing if this region has a later write, or may not hold the record's tenant. */
gboolean adopt_record(SchedulerContext *context, RemoteRegion *peer, const char *key,
                      const Stored__Stamp *stamp, GError **error);

/* The tenant of the record under this key, or NULL if such records are not replicated. */
char *adopt_tenant_of(const char *key, Arena *arena);
