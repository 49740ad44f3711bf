/* The store as one upload writes to it. It remembers the upload's objects, so that those of a failed one can
 * be taken back at once. If the store is a folder on the node's own disk, it also keeps them above that
 * disk's floor. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Blocks. Whether the store of that URL is a folder on the same file system as the state folder. */
gboolean store_shares_disk(const char *url, const char *state_dir);

/* To be freed with store_free(). */
Store *upload_store_new(Node *node);
/* Never yields. Deletes what has been put so far, in the background. No commit may have named it. */
void upload_store_take_back(Store *store);
