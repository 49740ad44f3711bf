/* The config file of an etcd member. */
#pragma once
#include <glib.h>

#include "torpor/config/v1/config.pb-c.h"

typedef struct {
    const char *name, *data_dir;
    const char *client_url, *listen_client_url, *peer_url, *listen_peer_url;
    const char *members; /* NAME=PEER_URL for each member, separated by commas. */
    gboolean is_added;   /* The member joins a cluster that is already running. */
    int heartbeat_ms;
    const Config__Tls *tls;
} EtcdMember;

char *etcd_format_config(const EtcdMember *member);
