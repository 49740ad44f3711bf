/* Tokens, tenants, secrets, code, images and templates are set in any region, and each other one fetches
 * them. Every region has its own copy, so it works alone. Calls yield. */
#pragma once
#include "scheduler/regions/peers.h"

/* The sweeper follows every other region from then on. This one does not yield. */
void sharing_start(Region *region);
/* Fetches what is new there, in one lane, or in all if that is empty. */
gboolean sharing_fetch(Region *region, Peer *peer, const char *lane, GError **error);
/* After a write: has the others fetch it now, and waits a short while for that. Unless `late` is NULL, it
 * gets the names of those that have not. */
void sharing_announce(const Region *region, const char *lane, GPtrArray *late);

/* The other side of a fetch. */
gboolean sharing_read_stamps(const Region *region, const Cluster__ReadStampsRequest *request,
                             Cluster__ReadStampsResponse *response, Arena *arena, GError **error);
gboolean sharing_get(const Region *region, const char *peer, const char *key, Cluster__Shared *shared,
                     Arena *arena, GError **error);
