/* Budgets of tokens, counted in etcd so that they hold across nodes and hibernation. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* Whose budget a runner's credential draws on. */
char *budget_account(const Stored__Runner *runner, const Api__Credential *credential, Arena *arena);
/* Both yield. The first gives the tokens that are left, or else zero: ERR_EXHAUSTED if the budget is spent.
 */
uint64_t budget_left(const SchedulerContext *context, const char *tenant, const char *account,
                     const Api__Credential *credential, GError **error);
gboolean budget_charge(const SchedulerContext *context, const char *node,
                       const Cluster__ChargeRequest *charge, GError **error);
/* Yields. The account as a node is told it: only that node can charge it, and only what it has borrowed. */
char *budget_charge_token(const SchedulerContext *context, const char *tenant, const char *account,
                          const char *node, Arena *arena, GError **error);
