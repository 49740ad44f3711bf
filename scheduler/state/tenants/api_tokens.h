/* The tokens of clients. One reads "torpor_ID_SECRET"; etcd has its digest, under the id. */
#pragma once
#include "scheduler/state/context.h"

/* ERR_UNAUTHENTICATED unless it is valid now. It may yield. The result is in the arena. */
Api__Token *api_token_check(const SchedulerContext *context, const char *value, Arena *arena, GError **error);
/* The same for one that has passed that. It does not yield. */
gboolean api_token_check_again(const SchedulerContext *context, const char *id, GError **error);
/* Takes an id or a whole token, and may yield. The result is in the arena. */
Api__Token *api_token_find(const SchedulerContext *context, const char *text, Arena *arena);

/* The rest yield. This one completes the token, and returns its value. */
char *api_token_issue(const SchedulerContext *context, Api__Token *token, uint64_t ttl_ms, Arena *arena,
                      GError **error);
gboolean api_token_revoke(const SchedulerContext *context, const Api__Token *token, GError **error);
/* For the sweeper: forgets those that have expired a while ago. */
gboolean api_tokens_collect(const SchedulerContext *context, GError **error);
