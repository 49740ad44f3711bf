/* Replaces common/rpc at link time, for calls that have one request. A certificate is just its common name.
 * While faults are injected, connections break, and a request may arrive again much later. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/simulator/world.h"

/* Kills a process. Its peers notice at once, or if it dies silently, when their keepalives time out. */
void wire_kill(Process *process, gboolean silently);
/* Until `end`, each new connection first waits that long for its name. */
void wire_slow_lookups(int64_t delay, int64_t end);
