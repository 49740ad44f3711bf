#include "cli/setup/commands.h"

#include "cli/setup/files.h"
#include "cli/setup/init.h"
#include "cli/setup/join.h"
#include "cli/setup/keys.h"
#include "cli/setup/master_key.h"
#include "cli/shell/client.h"

static const Option init_options[] = {
    { "dir", "DIR", "For the keys and configs; by default " SYSTEM_CONFIG_DIR },
    { "address", "HOST",
      "By which nodes and clients reach this host; 127.0.0.1. Repeat it for each further control host" },
    { "client-address", "HOST", "A further name by which clients reach the API; may be repeated" },
    { "store", "URL", "s3://BUCKET/PREFIX, or a folder; by default store, in the state folder" },
    { "region", "NAME", "By default local" },
    { "state-dir", "DIR", "For data; by default " SYSTEM_STATE_DIR },
    { "restore", "FILE", "For a cluster from a backup: take this master key, and set hold_deletions" },
    { NULL },
};

static const Option file_options[] = {
    { "file", "FILE", "A scheduler's master_key_file; by default " SYSTEM_CONFIG_DIR "/" MASTER_KEY },
    { NULL },
};

const Command setup_commands[] = {
    { "cluster init", "", 0, 0, "Write the keys and configs of a new cluster", cluster_init, init_options },
    { "cluster add", "HOST", 1, 1, "Write those of a further etcd member and scheduler", cluster_add,
      OPTIONS({ "dir", "DIR", "The folder that `cluster init` has filled; by default " SYSTEM_CONFIG_DIR },
              { "client-address", "HOST", "A further name by which clients reach the API; may be repeated" },
              { "state-dir", "DIR", "For that host's data; by default " SYSTEM_STATE_DIR }) },
    { "node token", "NAME", 1, 1, "Print a token with which one host can join as that node, once",
      join_make_token,
      OPTIONS({ "ttl", "DURATION", "How long it can be used; 1h by default, and at most 7d" },
              { "replace", NULL,
                "For a node that exists: its present certificate ends when the token is used" }) },
    { "node join", "[TOKEN]", 0, 1, "Make this host a node; with no operand, the token comes on stdin",
      join_node,
      OPTIONS({ "dir", "DIR", "For its key and config; by default " SYSTEM_CONFIG_DIR },
              { "address", "HOST", "By which schedulers reach it; by default, the one that they see" },
              { "pool", "NAME", "By default general" },
              { "state-dir", "DIR", "For data; by default " SYSTEM_STATE_DIR }) },
    { "key add", "", 0, 0, "Add a new master key to this host's file", master_key_add, file_options },
    { "key rotate", "", 0, 0, "Put the region's keys under the newest master key", master_key_rotate },
    { "key prune", "", 0, 0, "Finish a rotation, and drop the older keys from this host's file",
      master_key_prune, file_options },
    { NULL },
};
