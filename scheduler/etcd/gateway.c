#include "scheduler/etcd/gateway.h"

#include "common/metrics/metrics.h"
#include "proto/limits.h"

#define REQUEST_TIMEOUT_MS 5000
/* So that a member which hangs is left before the leases run out. */
#define RENEWAL_TIMEOUT_MS 1500
#define RESPONSE_LIMIT_BYTES (128 * MIB)
#define OUT_OF_RANGE 11

HttpCall *gateway_open(Etcd *etcd, const char *path, const json_t *request, int64_t timeout_ms)
{
    static const char *const headers[] = { "Content-Type: application/json", "Expect:", NULL };
    g_autofree char *url = g_strconcat(etcd->config->endpoints[etcd->current], "/v3/", path, NULL);
    g_autofree char *body = json_dumps(request, JSON_COMPACT);
    return http_send(etcd->http, &(HttpRequest){ url, headers, binary_from_string(body), timeout_ms,
                                                 RESPONSE_LIMIT_BYTES });
}

json_t *gateway_parse(GBytes *text, GError **error)
{
    json_t *json = json_loadb(g_bytes_get_data(text, NULL), g_bytes_get_size(text), 0, NULL);
    if (!json)
        error_set(error, ERR_UNAVAILABLE, "the answer is not JSON");
    return json;
}

/* What another member would answer too keeps its meaning; all else counts as an outage. */
static void set_refusal(const json_t *response, long status, GError **error)
{
    const json_t *details =
        json_is_object(json_object_get(response, "error")) ? json_object_get(response, "error") : response;
    const char *message = json_string_value(json_object_get(details, "message"));
    json_int_t code = json_integer_value(json_object_get(details, "code"));
    if (code == OUT_OF_RANGE)
        code = ERR_PRECONDITION;
    else if (code == ERR_INVALID)
        code = ERR_INTERNAL;
    else if (code != ERR_EXHAUSTED)
        code = ERR_UNAVAILABLE;
    error_set(error, code, "%s (HTTP %ld)", message ? message : "refused", status);
}

static json_t *call_once(Etcd *etcd, const char *path, const json_t *request, int *times_sent, GError **error)
{
    static Metric times = { METRIC_SECONDS, "torpor_etcd_request_seconds", "Requests to etcd.", { "path" } };
    gboolean is_urgent = g_str_equal(path, "lease/keepalive") && etcd->config->n_endpoints > 1;
    int64_t sent_at = g_get_monotonic_time();
    g_autoptr(HttpCall) call =
        gateway_open(etcd, path, request, is_urgent ? RENEWAL_TIMEOUT_MS : REQUEST_TIMEOUT_MS);
    g_autoptr(GBytes) body = http_read_all(call, error);
    metric_add(&times, (double)(g_get_monotonic_time() - sent_at) / G_USEC_PER_SEC, path);
    *times_sent += http_times_sent(call);
    g_autoptr(json_t) response = body ? gateway_parse(body, error) : NULL;
    if (response && (http_status(call) != 200 || json_object_get(response, "error"))) {
        set_refusal(response, http_status(call), error);
        return NULL;
    }
    return g_steal_pointer(&response);
}

json_t *gateway_call(Etcd *etcd, const char *path, const json_t *request, gboolean *repeated, GError **error)
{
    size_t count = etcd->config->n_endpoints;
    int times_sent = 0;
    for (size_t attempt = 1;; attempt++) {
        g_autoptr(GError) cause = NULL;
        size_t endpoint = etcd->current;
        json_t *response = call_once(etcd, path, request, &times_sent, &cause);
        etcd->reachable = !error_is_transient(cause);
        if (repeated)
            *repeated = times_sent > 1;
        if (response)
            return response;
        if (!etcd->reachable && etcd->current == endpoint)
            etcd->current = (endpoint + 1) % count;
        if (etcd->reachable || attempt == count) {
            g_propagate_prefixed_error(error, g_steal_pointer(&cause),
                                       "etcd at %s: ", etcd->config->endpoints[endpoint]);
            return NULL;
        }
    }
}

json_t *gateway_bytes(Binary data)
{
    g_autofree char *text = g_base64_encode(data.data, data.len);
    return json_string_nocheck(text);
}

json_t *gateway_range(const char *from, const char *to)
{
    return json_pack("{so so*}", "key", gateway_bytes(binary_from_string(from)), "range_end",
                     to ? gateway_bytes(binary_from_string(to)) : NULL);
}

int64_t gateway_number(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? g_ascii_strtoll(text, NULL, 10) : 0;
}

int64_t gateway_revision(const json_t *response)
{
    return gateway_number(json_object_get(response, "header"), "revision");
}

/* Followed by a NUL. */
static Binary decode_bytes(const json_t *text, Arena *arena)
{
    size_t length = json_string_length(text);
    Binary bytes = { 0, arena_alloc(arena, length / 4 * 3 + 4) };
    if (length)
        bytes.len =
            g_base64_decode_step(json_string_value(text), length, bytes.data, &(int){ 0 }, &(guint){ 0 });
    return bytes;
}

EtcdPair gateway_pair(const json_t *kv, Arena *arena)
{
    return (EtcdPair){ (char *)decode_bytes(json_object_get(kv, "key"), arena).data,
                       decode_bytes(json_object_get(kv, "value"), arena),
                       gateway_number(kv, "mod_revision") };
}
