/* How a process is started in a sandbox, and what its end means. */
#pragma once
#include "nodeagent/sandbox/link.h"
#include "nodeagent/sandbox/sandbox.h"

/* Yields. Sends a request that has a WireRun, with the runner's user and environment. `start` needs no name.
 * `flags` is for those that it cannot express. */
gboolean command_send(Link *link, WireType type, uint32_t flags, const Api__ExecStart *start,
                      const Stored__Assignment *assignment, const Sandbox *sandbox, GError **error);
/* It borrows the command. */
Api__ExecStart command_of(char **command, size_t count, uint64_t timeout_ms);
WireSize terminal_size_of(const Api__TerminalSize *size);
/* `asked` unless that is empty. For the runner's own user, WIRE_OWN_USER is added to the flags. */
const char *user_of(const Stored__Assignment *assignment, const char *asked, uint32_t *flags);

/* Describes how a process has ended. `is_fresh` means that it has ended just now. */
Api__ExecExit exit_convert(WireExit exit, gboolean is_fresh, const Sandbox *sandbox);
/* Returns a phrase such as "it exited with status 1". */
char *exit_describe(WireExit exit, const Stored__Assignment *assignment, const Sandbox *sandbox,
                    Arena *arena);
