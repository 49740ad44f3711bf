/* A runner's file system stops when a write to its image fails, as on a full or read-only host disk. All that
 * was synced is still there. So the sandbox stays frozen until the host is well again, and then starts anew
 * on the same disk, with its journal replayed. Only a disk that cannot be repaired is given up, and then it
 * is set aside. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Repairs each disk that report_disk_error() is told of, for the life of the process. */
void repair_start(Node *node);
