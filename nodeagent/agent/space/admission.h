/* Keeps the node within its limits. Schedulers count too, but their counts lag when two of them place runners
 * at once, or in a burst. No call yields. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Sets the node's capacity and limit, from its config and its host. */
gboolean admission_configure(Node *node, GError **error);

/* ERR_EXHAUSTED unless the runner fits, in place of any earlier instance of its own. */
gboolean admission_check(const Node *node, const Stored__Assignment *assignment, GError **error);
/* Hibernates the runners that have been idle longest, if that makes enough room. */
gboolean admission_make_room(const Node *node, Load wanted, GError **error);
