/* Takes over one record that another region shares, with the objects that it needs. */
#pragma once
#include "scheduler/regions/remote_regions.h"

/* Yields. It does nothing if this region has a later write, or may not hold the record's tenant. */
gboolean adopt_record(SchedulerContext *context, RemoteRegion *peer, const char *key,
                      const Stored__Stamp *stamp, GError **error);

/* Whose the record is, or NULL unless that is the key of one that is shared. */
char *adopt_tenant_of(const char *key, Arena *arena);
