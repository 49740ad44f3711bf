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
    { .name = "cluster init",
      .operands = "",
      .summary = "Write the keys and configs of a new cluster",
      .run = cluster_init,
      .options = init_options },
    { .name = "cluster add",
      .operands = "HOST",
      .least = 1,
      .most = 1,
      .summary = "Write those of a further etcd member and scheduler",
      .run = cluster_add,
      .options = OPTIONS(
          { "dir", "DIR", "The folder that `cluster init` has filled; by default " SYSTEM_CONFIG_DIR },
          { "client-address", "HOST", "A further name by which clients reach the API; may be repeated" },
          { "state-dir", "DIR", "For that host's data; by default " SYSTEM_STATE_DIR }) },
    { .name = "node token",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Print a token with which one host can join as that node, once",
      .run = join_make_token,
      .options = OPTIONS({ "ttl", "DURATION", "How long it can be used; 1h by default, and at most 7d" },
                         { "replace", NULL,
                           "For a node that exists: its present certificate ends when the token is used" }) },
    { .name = "node join",
      .operands = "[TOKEN]",
      .least = 0,
      .most = 1,
      .summary = "Make this host a node; with no operand, the token comes on stdin",
      .run = join_node,
      .options =
          OPTIONS({ "dir", "DIR", "For its key and config; by default " SYSTEM_CONFIG_DIR },
                  { "address", "HOST", "By which schedulers reach it; by default, the one that they see" },
                  { "pool", "NAME", "By default general" },
                  { "state-dir", "DIR", "For data; by default " SYSTEM_STATE_DIR }) },
    { .name = "key add",
      .operands = "",
      .summary = "Add a new master key to this host's file",
      .run = master_key_add,
      .options = file_options },
    { .name = "key rotate",
      .operands = "",
      .summary = "Put the region's keys under the newest master key",
      .run = master_key_rotate },
    { .name = "key prune",
      .operands = "",
      .summary = "Finish a rotation, and drop the older keys from this host's file",
      .run = master_key_prune,
      .options = file_options },
    { NULL },
};
