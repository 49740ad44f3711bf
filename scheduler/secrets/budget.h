/* Budgets of tokens, counted in etcd so that they hold across nodes and hibernation. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* The account that a runner's use of a credential is charged to. */
char *budget_account(const Stored__Runner *runner, const Api__Credential *credential, Arena *arena);
/* Yields. Returns the tokens that are left, or zero with an error: ERR_EXHAUSTED if the budget is spent. */
uint64_t budget_left(const SchedulerContext *context, const char *tenant, const char *account,
                     const Api__Credential *credential, GError **error);
/* Yields. Adds a node's charge to its account. A repeated charge counts once. */
gboolean budget_charge(const SchedulerContext *context, const char *node,
                       const Cluster__ChargeRequest *charge, GError **error);
/* Yields. The account with a proof for one node, so that a node can charge only accounts whose secrets it was
 * given. */
char *budget_charge_token(const SchedulerContext *context, const char *tenant, const char *account,
                          const char *node, Arena *arena, GError **error);
