#include "cli/setup/etcd.h"

#include "common/base/json.h"

/* etcd keeps this many writes in memory. With its default of 100,000, its memory grows for hours. */
#define SNAPSHOT_COUNT 5000

/* The config is written as JSON, which is valid YAML. The gateway lets an operator inspect etcd with curl.
 * With client certificates, etcd 3.4 logs a warning for every request to the gateway. */
char *etcd_format_config(const EtcdMember *member)
{
    const Config__Tls *tls = member->tls;
    g_autoptr(json_t) security =
        json_pack("{ss ss ss sb}", "cert-file", tls->cert_file, "key-file", tls->key_file, "trusted-ca-file",
                  tls->ca_file, "client-cert-auth", 1);
    g_autoptr(json_t) config =
        json_pack("{ss ss ss ss ss ss ss ss si si si sb ss ss sO sO}", "name", member->name, "data-dir",
                  member->data_dir, "listen-client-urls", member->listen_client_url, "advertise-client-urls",
                  member->client_url, "listen-peer-urls", member->listen_peer_url,
                  "initial-advertise-peer-urls", member->peer_url, "initial-cluster", member->members,
                  "initial-cluster-state", member->is_added ? "existing" : "new", "heartbeat-interval",
                  member->heartbeat_ms, "election-timeout", 10 * member->heartbeat_ms, "snapshot-count",
                  SNAPSHOT_COUNT, "enable-grpc-gateway", 1, "logger", "zap", "log-level", "error",
                  "client-transport-security", security, "peer-transport-security", security);
    return json_dumps(config, JSON_INDENT(2));
}
