/* Finds a moment at which a runner can be stopped without being interrupted, and makes that moment last.
 * While the runner is in a turn, the next input is kept back. Once it is quiet, inputs and calls are
 * kept back for a few seconds. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* For a drain or a move. Yields, for about a second at most. Returns what the runner is busy with, or an
 * empty string. With `only_look`, nothing is kept back. */
const char *quiesce_instance(Instance *instance, gboolean only_look, Arena *arena);
/* For a hibernation or a swap, which wait only for the current input. Yields, for half a second at most, and
 * sets `has_input` to whether that input goes on. Fails if it cannot end, because the node has frozen the
 * runner. */
gboolean quiesce_input(Instance *instance, gboolean *has_input, GError **error);

/* Whether quiesce_instance() has found the runner quiet a moment ago, and it still is. */
gboolean quiesce_holds(const Instance *instance);
/* Whether new calls must be refused, because the runner is quiesced or is being looked at. */
gboolean quiesce_refuses_calls(const Instance *instance);

/* Yields. Returns what keeps the runner awake, or an empty string. */
const char *quiesce_describe_activity(Instance *instance);
/* Yields. Returns the command lines of the processes that would end with the sandbox, and not come back by
 * themselves. */
GPtrArray *quiesce_list_processes(const Instance *instance);
