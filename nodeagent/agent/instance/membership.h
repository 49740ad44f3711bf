/* Which cluster this node belongs to. Its state folder, its schedulers and its store must all agree on that.
 * If they do not, the agent freezes its runners, says why, and exits. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Blocks. Reads the state folder's identity, if it has one. */
gboolean membership_load(Node *node, GError **error);

/* Returns the cluster's identity, or NULL if the node has never been told it. It lasts until the next yield.
 */
Stored__Identity *membership_identity(const Node *node);
/* Takes over the identity in a heartbeat's response, which may be NULL. Never yields. */
void membership_note(Node *node, const Stored__Identity *identity);

/* Yields, unless the store has passed before. Nothing may be committed that went to a store which has not. */
gboolean membership_check_store(Node *node, GError **error);
