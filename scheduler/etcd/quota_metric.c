#include "scheduler/etcd/quota_metric.h"

#include "common/http/http.h"
#include "proto/limits.h"

#define SAMPLE "\netcd_server_quota_backend_bytes "
#define TIMEOUT_MS 15000
#define LIMIT_PAGE_BYTES (8 * MIB)

static GBytes *fetch_page(const Config__Tls *tls, const char *endpoint, GError **error)
{
    g_autofree char *url = g_build_path("/", endpoint, "metrics", NULL);
    HttpClient *client = http_client_new(tls->ca_file, tls->cert_file, tls->key_file);
    HttpCall *call = http_send(
        client, &(HttpRequest){
                    .url = url, .method = "GET", .timeout_ms = TIMEOUT_MS, .limit_bytes = LIMIT_PAGE_BYTES });
    GBytes *page = http_read_all(call, error);
    http_call_free(call);
    http_client_free(client);
    return page;
}

int64_t quota_metric_fetch(const Config__Etcd *config, size_t member, GError **error)
{
    static const Config__Tls no_files = CONFIG__TLS__INIT;
    g_autoptr(GBytes) page =
        fetch_page(config->tls ? config->tls : &no_files, config->endpoints[member], error);
    if (!page)
        return 0;
    g_autofree char *text = g_strndup(g_bytes_get_data(page, NULL), g_bytes_get_size(page));
    const char *sample = text ? strstr(text, SAMPLE) : NULL;
    double bytes = sample ? g_ascii_strtod(sample + strlen(SAMPLE), NULL) : 0;
    if (bytes < 0 || (bytes >= 1 && bytes < 1e18))
        return bytes < 0 ? -1 : (int64_t)bytes;
    error_set(error, ERR_UNAVAILABLE, "etcd's metrics page does not list the quota");
    return 0;
}
