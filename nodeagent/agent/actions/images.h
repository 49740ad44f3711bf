/* The node's cache of imported images. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Yields. Makes sure that the assignment's image is here, whole and durable, and sets its settings. However
 * many ask at once, it is fetched once. */
gboolean images_fetch(Node *node, const Vault *vault, Stored__Assignment *assignment, Arena *arena,
                      GError **error);
/* What an earlier agent has left half unpacked. */
gboolean images_clear_drafts(const Node *node, GError **error);
