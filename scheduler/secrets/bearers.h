/* The tokens of clients. One reads "torpor_ID_SECRET"; etcd has its digest, under the id. */
#pragma once
#include "scheduler/state/region.h"

/* ERR_UNAUTHENTICATED unless it is valid now. It may yield. The result is in the arena. */
Api__Token *bearer_check(const Region *region, const char *value, Arena *arena, GError **error);
/* The same for one that has passed that. It does not yield. */
gboolean bearer_check_again(const Region *region, const char *id, GError **error);
/* Takes an id or a whole token, and may yield. The result is in the arena. */
Api__Token *bearer_find(const Region *region, const char *text, Arena *arena);

/* The rest yield. This one completes the token, and returns its value. */
char *bearer_issue(const Region *region, Api__Token *token, uint64_t ttl_ms, Arena *arena, GError **error);
gboolean bearer_revoke(const Region *region, const Api__Token *token, GError **error);
/* For the sweeper: forgets those that have expired a while ago. */
gboolean bearers_collect(const Region *region, GError **error);
