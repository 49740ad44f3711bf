/* What this node takes. Schedulers count too, but two of them, or a burst, outrun their pictures. No call
 * yields. */
#pragma once
#include "nodeagent/agent/instance.h"

/* Sets the node's capacity and limit, from its config and its host. */
gboolean admission_configure(Node *node, GError **error);

/* ERR_EXHAUSTED unless the runner fits, in place of any earlier instance of its own. */
gboolean admission_check(const Node *node, const Stored__Assignment *assignment, GError **error);
/* Has the longest idle hibernate, if that makes enough room. */
gboolean admission_make_room(const Node *node, Load wanted, GError **error);
