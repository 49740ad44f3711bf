/* A cluster on this machine: a folder with keys, a store, and a subfolder for each member. */
#pragma once
#include "common/base/message.h"

#define MEMBER_PORTS 3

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
    /* On loopback. The second is for etcd's peers, or for a scheduler's nodes; the third for metrics. */
    unsigned ports[MEMBER_PORTS];
} Member;

typedef struct {
    Arena *arena;
    char *folder;
    Member **members; /* By role. */
    size_t n_members;
    size_t counts[ROLE_COUNT];
} Cluster;

/* Waits for other commands on the same folder, and keeps them out until this process ends. */
Cluster *cluster_open(const char *folder, gboolean create, Arena *arena, GError **error);
/* Adds members, with free ports, until each role has its count. */
gboolean cluster_grow(Cluster *cluster, const size_t counts[ROLE_COUNT], GError **error);
Member *cluster_find(const Cluster *cluster, const char *name, GError **error);
char *cluster_path(const Cluster *cluster, const char *name);
