/* Serves the calls that users make to a running instance. Both yield. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Serves a command, a file call or a forward, of which `first` is the first message. It counts as activity.
 */
gboolean calls_serve(Instance *instance, RpcCall *rpc, const Cluster__VisitRequest *first, GError **error);
/* Measures what the runner uses. That does not count as activity. */
Api__Use calls_measure_use(Instance *instance);
