/* The config file of an etcd member. */
#pragma once
#include <glib.h>

#include "torpor/config/v1/config.pb-c.h"

typedef struct {
    const char *name, *data_dir;
    const char *client_url, *listen_client_url, *peer_url, *listen_peer_url;
    const char *members; /* NAME=PEER_URL of each, with commas between them. */
    gboolean is_added;   /* To a cluster that runs. */
    int heartbeat_ms;
    const Config__Tls *tls;
} EtcdMember;

char *etcd_format_config(const EtcdMember *member);
