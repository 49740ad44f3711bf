/* Replaces common/rpc at link time, for calls that have one request. A certificate is its common name. In a
 * storm, connections break, and a request may arrive again much later. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/simulator/world.h"

/* Its peers hear of that at once, or if it goes silently, when their keepalives give up. */
void wire_kill(Process *process, gboolean silently);
/* Until `end`, each new connection first waits that long for its name. */
void wire_slow_lookups(int64_t delay, int64_t end);
