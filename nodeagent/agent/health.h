/* Whether this node is fit to start runners. Heartbeats carry the answer to the schedulers, which then place
 * runners elsewhere until the node has healed. */
#pragma once
#include "nodeagent/agent/node.h"

/* Never yields. Before anything else here is called. */
void health_init(Node *node);
/* Probes the state folder, for the life of the process. */
void health_start(Node *node);

/* Never yields. ERR_UNAVAILABLE if the state folder could not be written when it was last tried. */
gboolean health_check_state_folder(const Node *node, GError **error);
/* Yields after a failure. `error` has how the start of that runner has ended, and becomes ERR_UNAVAILABLE if
 * the node turns out to be at fault. */
void health_note_start(Node *node, const char *runner_id, GError **error);

/* The rest never yield. */
/* Sets or, with NULL, clears what is wrong with the free space. */
void health_note_space(Node *node, const char *problem, gboolean refuses_starts);
Stored__NodeHealth *health_describe(const Node *node, Arena *arena);
/* Has the next heartbeat sent now, and what it waits for meanwhile. */
void health_announce(Node *node);
Cond *health_changed(Node *node);
