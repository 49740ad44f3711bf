/* The API tokens of clients. A token reads "torpor_ID_SECRET", and etcd has its digest under the id. */
#pragma once
#include "scheduler/state/context.h"

/* Returns the token with this value, in the arena. ERR_UNAUTHENTICATED unless it is valid now. It may yield.
 */
Api__Token *api_token_check(const SchedulerContext *context, const char *value, Arena *arena, GError **error);
/* Checks that a token which has passed api_token_check() is still valid. It does not yield. */
gboolean api_token_check_again(const SchedulerContext *context, const char *id, GError **error);
/* Takes an id or a whole token, and may yield. The result is in the arena. */
Api__Token *api_token_find(const SchedulerContext *context, const char *text, Arena *arena);

/* Yields. Completes the token, stores it, and returns its value. */
char *api_token_issue(const SchedulerContext *context, Api__Token *token, uint64_t ttl_ms, Arena *arena,
                      GError **error);
/* Yields. Deletes the token. */
gboolean api_token_revoke(const SchedulerContext *context, const Api__Token *token, GError **error);
/* Yields. For the sweeper: forgets the tokens that expired a while ago. */
gboolean api_tokens_collect(SchedulerContext *context, GError **error);
