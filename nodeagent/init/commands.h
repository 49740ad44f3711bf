/* All commands of the sandbox, by id. */
#pragma once
#include <sys/types.h>

#include "nodeagent/init/peer.h"

/* Each answers a request. The first two may take the connection over, and then return true. */
bool commands_start(Peer *peer, const Frame *request);
bool commands_attach(Peer *peer, const Frame *request);
void commands_signal(Peer *peer, const Frame *request);
void commands_list(Peer *peer);
void commands_list_failures(Peer *peer);
/* Adds to the answer of WIRE_READ_OUTPUT how the last detached commands have ended. */
void commands_send_results(Peer *peer);

/* Does what can be done, and returns when to call again at the latest. */
int64_t commands_advance(void);
void commands_note_exit(pid_t pid, int wait_status);
/* Takes the report of a shepherd, as SHEPHERD_SIGNAL describes it. */
void commands_note_report(pid_t shepherd, int wait_status);
