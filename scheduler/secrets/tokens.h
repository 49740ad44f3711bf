/* The tokens that say which runner is calling: run tokens for the bridge, and identity tokens for others. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define RUN_TOKEN_AUDIENCE "torpor-bridge"
#define IDENTITY_TOKEN_MS (300 * 1000L)

/* What the runner's bridge may reach, with its run token. The result borrows from the record. */
Cluster__Grant *token_grant(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena);
/* ERR_UNAUTHENTICATED unless it is a run token of the runner's present epoch. It sets how long that is good
 * for. */
gboolean token_check(const SchedulerContext *context, const Stored__Runner *runner, const char *token,
                     int64_t *left_ms, GError **error);
/* Signs an identity token that names the runner to that audience. */
char *token_for_audience(const SchedulerContext *context, const Stored__Runner *runner, const char *audience,
                         Arena *arena);
