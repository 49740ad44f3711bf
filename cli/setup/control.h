/* The files of a control host, which runs an etcd member and a scheduler. */
#pragma once
#include "common/base/message.h"
#include "torpor/config/v1/config.pb-c.h"

#define ETCD_CONFIG_FILE "etcd.yaml"
#define SCHEDULER_CONFIG_FILE "scheduler.yaml"

typedef struct {
    Arena *arena;
    /* Holds the cluster's keys on this host. Every host will keep its files at the same path. */
    const char *folder;
    const char *state_dir;
    char **hosts; /* All control hosts. */
    size_t n_hosts;
    char *const *client_names; /* Further names of the API, ended by NULL. */
    gboolean is_running;
    const Config__Scheduler *settings; /* The settings that are the same on all hosts. */
} ControlPlane;

/* Writes into `out` the files that `host` needs in its `folder`. */
gboolean control_write(const ControlPlane *plane, const char *host, const char *out, GError **error);
/* Returns the URL at which the other etcd members reach the host. */
char *control_peer_url(Arena *arena, const char *host);
