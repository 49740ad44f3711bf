/* A runner's file system stops when a write to its image fails, as on a full or read-only host disk. All that
 * was synced is still there. So the sandbox stays frozen until the host is well again, and then starts anew
 * on the same disk, with its journal replayed. Only a disk that cannot be mended is given up, and then it is
 * set aside. */
#pragma once
#include "nodeagent/agent/instance.h"

/* Never yields. Begins that, if `cause` is ERR_DAMAGED from the instance's volume. Any other, and NULL, is
 * ignored. */
void repair_if_damaged(Instance *instance, const GError *cause);
