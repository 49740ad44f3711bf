/* How much space the host's disk has left, measured against the floor that the agent keeps free. No call
 * yields. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Fills in the limits that the config does not set, from the size of the host. */
gboolean disk_space_complete_config(Config__Node *config, GError **error);

/* Safe from any thread. How far the disk will be above its floor, once all that the runners have written has
 * reached it. A result above `enough` may be an underestimate. */
int64_t disk_space_headroom_bytes(const Node *node, uint64_t enough);
/* Whether `bytes` more fit above the floor. */
gboolean disk_space_has_headroom(const Node *node, uint64_t bytes);
/* Whether `bytes` more fit above the floor, beside the space that is reserved. */
gboolean disk_space_fits(const Node *node, uint64_t bytes);

/* Fails with ERR_EXHAUSTED if the host's disk is so full that a flush could damage a runner's disk. */
gboolean disk_space_check_flush(const Node *node, GError **error);
/* Safe from any thread. Fails with ERR_EXHAUSTED unless a temporary file fits. It may use a quarter of the
 * floor. */
gboolean disk_space_check_copy(const Node *node, uint64_t bytes, GError **error);

/* Whether the host has less memory available than the config's floor. */
gboolean memory_is_short(const Node *node);
