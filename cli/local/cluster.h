/* A cluster on this machine: a folder with a subfolder for each member, and each region's keys and store. */
#pragma once
#include "common/base/message.h"

#define MEMBER_PORTS 4

/* In the order in which they start. */
typedef enum {
    ROLE_ETCD,
    ROLE_SCHEDULER,
    ROLE_NODE,
    ROLE_COUNT,
} Role;

typedef struct {
    Role role;
    char *name, *folder;
    char *config_path, *log_path, *state_dir;
    /* On loopback. The second is for etcd's peers, or for a scheduler's nodes; the third for metrics; the
     * fourth for other regions. */
    unsigned ports[MEMBER_PORTS];
    struct Region *region;
} Member;

typedef struct Region {
    struct Cluster *cluster;
    char *name;       /* Empty in a cluster that was made without --regions. */
    char *folder;     /* The cluster's own then. */
    Member **members; /* By role. */
    size_t n_members;
    size_t counts[ROLE_COUNT];
} Region;

typedef struct Cluster {
    Arena *arena;
    char *folder;
    Region **regions;
    size_t n_regions;
    Member **members; /* Of all regions. */
    size_t n_members;
} Cluster;

/* Waits for other commands on the same folder, and keeps them out until this process ends. With `regions`,
 * which may be empty, it makes a cluster of those if there is none. */
Cluster *cluster_open(const char *folder, const char *regions, Arena *arena, GError **error);
/* Adds members, with free ports, until each role has its count in each region. */
gboolean cluster_grow(Cluster *cluster, const size_t counts[ROLE_COUNT], GError **error);
Member *cluster_find(const Cluster *cluster, const char *name, GError **error);
char *cluster_path(const Cluster *cluster, const char *name);
char *region_path(const Region *region, const char *name);
