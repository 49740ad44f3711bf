/* Tokens, tenants, secrets, code, images and templates are set in any region, and each other one fetches
 * them. Every region has its own copy, so it works alone. Calls yield. */
#pragma once
#include "scheduler/regions/remote_regions.h"

/* The sweeper follows every other region from then on. This one does not yield. */
void replication_start(SchedulerContext *context);
/* Fetches what is new there, in one lane, or in all if that is empty. */
gboolean replication_fetch(SchedulerContext *context, RemoteRegion *peer, const char *stream, GError **error);
/* After a write: has the others fetch it now, and waits a short while for that. Unless `late` is NULL, it
 * gets the names of those that have not. */
void replication_announce(const SchedulerContext *context, const char *stream, GPtrArray *late);

/* The other side of a fetch. */
gboolean replication_read_versions(const SchedulerContext *context, const Cluster__ReadStampsRequest *request,
                                   Cluster__ReadStampsResponse *response, Arena *arena, GError **error);
gboolean replication_get(const SchedulerContext *context, const char *peer, const char *key,
                         Cluster__Shared *shared, Arena *arena, GError **error);
