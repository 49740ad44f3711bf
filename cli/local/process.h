/* The process of a member. It is known by its id, its start time and the boot, so no other is taken for it.
 */
#pragma once
#include <sys/types.h>

#include "cli/local/cluster.h"

/* Between two looks at a member that is starting. Each look takes CPU from it. */
#define FIRST_POLL_MS 10
#define LONGEST_POLL_MS 50

/* Zero if it is not running. */
pid_t member_pid(const Member *member);
gboolean member_start(const Member *member, GError **error);
/* Yields until it listens. If it exits instead, the error has the end of its log. */
gboolean member_await_start(const Member *member, GError **error);
/* Sends the signal, if it is running, and yields until it has exited. */
gboolean member_stop(const Member *member, int signal, GError **error);
/* For a node whose agent is stopped: ends its sandboxes and detaches their disks. */
gboolean member_release(const Member *member, GError **error);
