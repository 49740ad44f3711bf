/* Swaps, as callers ask for them and nodes report on them. Calls that take an error yield. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

/* ---- For callers */

View *swap_request(Entry *entry, const Api__SwapRunnerRequest *request, GError **error);
View *swap_pin(Entry *entry, gboolean pinned, GError **error);

/* ---- For the reconciler */

/* For a change that places the runner: it takes its template's settings, and the code of its rollouts. */
gboolean swap_follow_at_start(Change *change, GError **error);
/* Returns when the node has ended the runner's swap, or that no longer stands. */
gboolean swap_dispatch(Entry *entry, const View *view, GError **error);

/* ---- For nodes. Each is ERR_ABORTED unless the instance is the live one, and on that node. */

Cluster__SwapPlan *swap_begin(Entry *entry, const char *node, const Cluster__Instance *instance, Arena *arena,
                              GError **error);
gboolean swap_end(Entry *entry, const char *node, const Cluster__EndSwapRequest *request, GError **error);
