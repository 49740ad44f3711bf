/* How a process is started in a sandbox, and what its end means. */
#pragma once
#include "nodeagent/host/cgroup.h"
#include "nodeagent/host/link.h"

/* Yields. Sends a request that has a WireRun, with the runner's user and environment. `start` needs no name.
 * `flags` is for those that it cannot express. */
gboolean invocation_send(Link *link, WireType type, uint32_t flags, const Api__ExecStart *start,
                         const Stored__Assignment *assignment, const Cgroups *cgroups, GError **error);
/* It borrows the command. */
Api__ExecStart invocation_of(char **command, size_t count, uint64_t timeout_ms);
WireSize terminal_size_of(const Api__TerminalSize *size);
/* `asked` unless that is empty. For the runner's own user, WIRE_OWN_USER is added to the flags. */
const char *user_of(const Stored__Assignment *assignment, const char *asked, uint32_t *flags);

/* `is_fresh` if it has just happened. */
Api__ExecExit exit_convert(WireExit exit, gboolean is_fresh, const Stored__Assignment *assignment,
                           const Cgroups *cgroups);
/* As in "it exited with status 1". */
char *exit_describe(WireExit exit, const Stored__Assignment *assignment, const Cgroups *cgroups,
                    Arena *arena);
