/* Finds a moment at which a runner can leave without being interrupted, and makes it last. While it has an
 * input in hand, the next is kept back. Once it has settled, inputs and visits are, for a few seconds. */
#pragma once
#include "nodeagent/agent/instance.h"

/* Yields, for about a second at most. Returns what the runner is busy with, or an empty string. */
const char *settle_instance(Instance *instance, gboolean only_look);
gboolean settle_holds(const Instance *instance);
gboolean settle_bars_visits(const Instance *instance);
