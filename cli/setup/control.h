/* The files of a control host, which runs an etcd member and a scheduler. */
#pragma once
#include "common/base/message.h"
#include "torpor/config/v1/config.pb-c.h"

#define ETCD_CONFIG_FILE "etcd.yaml"
#define SCHEDULER_CONFIG_FILE "scheduler.yaml"

typedef struct {
    Arena *arena;
    const char *folder; /* Has the cluster's keys here, and is where each host will have its files. */
    const char *state_dir;
    char **hosts; /* All of them. */
    size_t n_hosts;
    char *const *client_names; /* Further names of the API, ended by NULL. */
    gboolean is_running;
    const Config__Scheduler *settings; /* What does not depend on the hosts. */
} ControlPlane;

/* Writes into `out` what that host needs in its `folder`. */
gboolean control_write(const ControlPlane *plane, const char *host, const char *out, GError **error);
/* The URL by which the other etcd members know it. */
char *control_peer_url(Arena *arena, const char *host);
