/* Whether this node is fit to start runners. Heartbeats carry the answer to the schedulers, which then place
 * runners elsewhere until the node has healed. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Never yields. Before anything else here is called. */
void health_init(Node *node);
/* Probes the state folder, for the life of the process. */
void health_start(Node *node);

/* Never yields. Whether the last probe could write to the state folder. */
gboolean health_state_folder_is_writable(const Node *node);
/* Never yields. Fails with ERR_UNAVAILABLE and the cause, unless the state folder is writable. */
gboolean health_check_state_folder(const Node *node, GError **error);
/* Yields after a failure. `failure` is why that runner's start has failed, or NULL after a success. Returns
 * whether the node's state folder turns out to be at fault. */
gboolean health_note_start(Node *node, const char *runner_id, const GError *failure);

/* The rest never yield. */
/* Sets or, with NULL, clears what is wrong with the free space. */
void health_note_space(Node *node, const char *problem, gboolean refuses_starts);
Stored__NodeHealth *health_describe(const Node *node, Arena *arena);
/* Has the next heartbeat sent now. */
void health_announce(Node *node);
/* The condition that health_announce() broadcasts. */
Cond *health_changed(Node *node);
