/* The keys and config files of a local cluster. */
#pragma once
#include "cli/local/cluster.h"
#include "torpor/config/v1/config.pb-c.h"

/* An empty or zero field means the default. */
typedef struct {
    char *store;
    uint64_t node_lease_ms, grace_ms;
    Config__Egress *egress; /* May be NULL. */
} Settings;

/* Writes the keys and configs that are missing. The user's edits are kept, and an interrupted run is
 * completed. */
gboolean cluster_configure(const LocalCluster *cluster, Settings settings, GError **error);
/* Sets the AWS_* variables that the cluster was last started with, except those that are already set. */
gboolean cluster_load_store_variables(const LocalCluster *cluster, GError **error);
