/* Starts and stops the process of a member. The process is identified by its id, its start time and the
 * boot id, so a reused id is never mistaken for it. */
#pragma once
#include <sys/types.h>

#include "cli/local/cluster.h"

/* The pause between two checks of a member that is starting. Each check takes CPU time from the member. */
#define FIRST_POLL_MS 10
#define LONGEST_POLL_MS 50

/* Returns zero if the member is not running. */
pid_t member_pid(const LocalMember *member);
gboolean member_start(const LocalMember *member, GError **error);
/* Yields until the member listens. If it exits instead, the error quotes the end of its log. */
gboolean member_await_start(const LocalMember *member, GError **error);
/* Sends the signal if the member is running, and yields until it has exited. */
gboolean member_stop(const LocalMember *member, int signal, GError **error);
/* For a node whose agent is stopped: ends its sandboxes and detaches their disks. */
gboolean member_release(const LocalMember *member, GError **error);
