/* The node's part of a hibernation. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Yields, and waits for the instance's other actions. The errors are those of the Node service's call. The
 * result lasts until the next yield. */
const Stored__Snapshot *instance_hibernate(Instance *instance, const Cluster__HibernateRunnerRequest *request,
                                           GError **error);
