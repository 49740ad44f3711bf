/* The keys and config files of a local cluster. */
#pragma once
#include "cli/local/cluster.h"
#include "torpor/config/v1/config.pb-c.h"

/* Empty or zero for the default. */
typedef struct {
    char *store;
    uint64_t node_lease_ms, grace_ms;
    Config__Egress *egress; /* Or NULL. */
} Settings;

/* Writes those that are missing, so edits are kept, and a run that was cut short is completed. */
gboolean configure(const Cluster *cluster, Settings settings, GError **error);
/* Sets the AWS_* variables that the cluster was last brought up with, but for those that are set. */
gboolean configure_recall_variables(const Cluster *cluster, GError **error);
