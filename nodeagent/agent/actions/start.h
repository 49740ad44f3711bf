/* Starts a runner on this node, or fills its cache ahead of a start. Both calls yield. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Serves an order to start. An older epoch of the runner is ended first. From the moment of the call, the
 * runner counts against the node's limits. */
gboolean instance_start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error);
/* Brings a cache up to the request, whose epoch is zero. */
gboolean instance_prepare(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error);
