/* Tokens, tenants, secrets, code, images and templates are set in any region, and each other one fetches
 * them. Every region has its own copy, so it works alone. Calls yield. */
#pragma once
#include "scheduler/regions/remote_regions.h"

/* Starts the sweeper's following of every other region. This call does not yield. */
void replication_start(SchedulerContext *context);
/* Fetches what is new in another region: in one replication stream, or in all if `stream` is empty. */
gboolean replication_fetch(SchedulerContext *context, RemoteRegion *peer, const char *stream, GError **error);
/* After a write, has the other regions fetch it now, and waits a short while for them. Unless `late` is NULL,
 * it gets the names of the regions that have not. */
void replication_announce(const SchedulerContext *context, const char *stream, GPtrArray *late);

/* Serves ReadStamps: lists the records that have changed since another region last asked. */
gboolean replication_read_versions(const SchedulerContext *context, const Cluster__ReadStampsRequest *request,
                                   Cluster__ReadStampsResponse *response, Arena *arena, GError **error);
/* Serves GetShared: returns one replicated record to another region. */
gboolean replication_get(const SchedulerContext *context, const char *peer, const char *key,
                         Cluster__Shared *shared, Arena *arena, GError **error);
