/* The gateway's requests and its JSON, for this module alone. Bytes are base64, 64-bit numbers are strings,
 * and a zero value is left out. etcd ignores a field that it does not know, so every name here has a test. */
#pragma once
#include "common/base/json.h"
#include "scheduler/etcd/etcd.h"

struct Etcd {
    const Config__Etcd *config;
    HttpClient *http;
    size_t current;
    gboolean reachable;
    GQueue waiting; /* Grouped transactions. */
    int senders;
};

/* Yields. *repeated is set if the request may have reached etcd more than once. */
json_t *gateway_call(Etcd *etcd, const char *path, const json_t *request, gboolean *repeated, GError **error);
/* For a response that is a stream of lines. */
HttpCall *gateway_open(Etcd *etcd, const char *path, const json_t *request, int64_t timeout_ms);
json_t *gateway_parse(GBytes *text, GError **error);

json_t *gateway_bytes(Binary data);
json_t *gateway_range(const char *from, const char *to);
int64_t gateway_number(const json_t *object, const char *name);
int64_t gateway_revision(const json_t *response);
EtcdPair gateway_pair(const json_t *kv, Arena *arena);
