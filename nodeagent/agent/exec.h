/* Runs a command in a sandbox, for an Exec call. */
#pragma once
#include "nodeagent/agent/instance.h"

/* Yields until the command has ended. If the call ends first, the command's process group is killed. */
gboolean exec_run(RpcCall *call, const Instance *instance, const Api__ExecStart *start, GError **error);
