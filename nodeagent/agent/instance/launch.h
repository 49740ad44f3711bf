/* Brings up an instance's disk and sandbox, connects them to the node's eBPF programs and bridge, and ends
 * them. All calls yield. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Attaches the disk, unless it is attached already. */
gboolean instance_attach_disk(Instance *instance, GError **error);
/* Starts a new sandbox on the disk. If `grant` is NULL, one is fetched. */
gboolean instance_launch(Instance *instance, const Cluster__Grant *grant, GError **error);
/* Connects a sandbox that an earlier agent has started. */
gboolean instance_connect(Instance *instance, GError **error);
/* Ends the sandbox, if there is one. */
gboolean instance_kill(const Instance *instance, GError **error);
/* Fetches a code bundle, and keeps it on this node until the next such call. */
gboolean instance_fetch_code(Instance *instance, const Cluster__DataKey *key, const char *bundle,
                             GError **error);
