/* Finds a moment at which a runner can be stopped without being interrupted, and makes it last. While it has
 * an input in hand, the next is kept back. Once it has settled, inputs and visits are, for a few seconds. */
#pragma once
#include "nodeagent/agent/instance.h"

/* For a drain or a move. Yields, for about a second at most. Returns what the runner is busy with, or an
 * empty string. */
const char *settle_instance(Instance *instance, gboolean only_look, Arena *arena);
/* For a hibernation or a swap, which wait only for the input in hand. Yields, for half a second at most.
 * Returns whether that input has ended. It is an error if the input cannot end, since the node has frozen the
 * runner. */
gboolean settle_input(Instance *instance, GError **error);

gboolean settle_holds(const Instance *instance);
gboolean settle_bars_visits(const Instance *instance);

/* Yields. What keeps the runner awake, or an empty string. */
const char *settle_describe_activity(Instance *instance);
/* Yields. The command lines of the processes that would end with the sandbox, and not come back by
 * themselves. */
GPtrArray *settle_list_processes(const Instance *instance);
