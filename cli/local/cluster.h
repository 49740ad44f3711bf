/* A cluster on this machine: a folder with a subfolder for each member, and each region's keys and store. */
#pragma once
#include "common/base/message.h"

#define MEMBER_PORTS 4

/* The roles, in the order in which they start. */
typedef enum {
    ROLE_ETCD,
    ROLE_SCHEDULER,
    ROLE_NODE,
    ROLE_COUNT,
} MemberRole;

typedef struct {
    MemberRole role;
    char *name, *folder;
    char *config_path, *log_path, *state_dir;
    /* Loopback ports: [0] is the member's main port, [1] is for etcd's peers or a scheduler's nodes, [2]
     * is for metrics, and [3] is for other regions. */
    unsigned ports[MEMBER_PORTS];
    struct LocalRegion *region;
} LocalMember;

typedef struct LocalRegion {
    struct LocalCluster *cluster;
    char *name;            /* Empty in a cluster that was made without --regions. */
    char *folder;          /* If the name is empty, this is the cluster's own folder. */
    LocalMember **members; /* Sorted by role. */
    size_t n_members;
    size_t counts[ROLE_COUNT];
} LocalRegion;

typedef struct LocalCluster {
    Arena *arena;
    char *folder;
    LocalRegion **regions;
    size_t n_regions;
    LocalMember **members; /* The members of all regions. */
    size_t n_members;
} LocalCluster;

/* Opens a cluster, and locks its folder against other commands until this process ends. If there is no
 * cluster and `regions` is not NULL, it creates one with those comma-separated regions. An empty string
 * means one unnamed region. */
LocalCluster *cluster_open(const char *folder, const char *regions, Arena *arena, GError **error);
/* Adds members, with free ports, until each role has its count in each region. */
gboolean cluster_grow(LocalCluster *cluster, const size_t counts[ROLE_COUNT], GError **error);
LocalMember *cluster_find(const LocalCluster *cluster, const char *name, GError **error);
char *cluster_path(const LocalCluster *cluster, const char *name);
char *local_region_path(const LocalRegion *region, const char *name);
