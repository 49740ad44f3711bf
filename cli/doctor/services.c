/* Checks that the daemons which a config names answer. */
#include "cli/doctor/checks.h"
#include "cli/shell/client.h"
#include "common/base/json.h"
#include "common/crypto/pki.h"
#include "common/http/http.h"
#include "grpc/health/v1/health.pb-c.h"
#include "proto/limits.h"

#define TIMEOUT_MS 5000

typedef struct {
    char *address;
    const Config__Tls *tls;
    const char *server_name; /* NULL means the name in the certificate of `tls`. */
} Service;

/* An etcd member reports itself healthy only while it has a quorum and no alarm, such as a full database. */
static const char *probe_etcd(const void *subject, Arena *arena, GError **error)
{
    static const Config__Tls none = CONFIG__TLS__INIT;
    const Service *service = subject;
    const Config__Tls *tls = service->tls ? service->tls : &none;
    HttpClient *client = http_client_new(tls->ca_file, tls->cert_file, tls->key_file);
    HttpCall *call =
        http_send(client, &(HttpRequest){ .url = arena_printf(arena, "%s/health", service->address),
                                          .timeout_ms = TIMEOUT_MS,
                                          .limit_bytes = MIB,
                                          .method = "GET" });
    g_autoptr(GBytes) body = http_read_all(call, error);
    http_call_free(call);
    http_client_free(client);
    if (!body)
        return NULL;
    g_autoptr(json_t) answer = json_loadb(g_bytes_get_data(body, NULL), g_bytes_get_size(body), 0, NULL);
    const char *health = json_string_value(json_object_get(answer, "health"));
    if (!health)
        return found_fault(error, "what answers there is not etcd");
    return g_str_equal(health, "true") ? "healthy"
                                       : found_fault(error, "it has no quorum, or has raised an alarm");
}

static const Health__HealthCheckResponse *ask_health(const Service *service, Arena *arena, GError **error)
{
    RpcTls *tls = arena_alloc(arena, sizeof *tls);
    g_auto(Certificate) own = { 0 };
    if (!rpc_tls_load(tls, arena, service->tls->ca_file, service->tls->cert_file, service->tls->key_file,
                      error) ||
        !certificate_parse(&own, tls->cert, error))
        return NULL;
    g_autoptr(RpcChannel) channel = rpc_channel_new(
        &(RpcChannelOptions){ .service = &health__health__descriptor,
                              .endpoints = &service->address,
                              .endpoint_count = 1,
                              .tls = tls,
                              .server_name = service->server_name ? service->server_name : own.name });
    Health__HealthCheckRequest request = HEALTH__HEALTH_CHECK_REQUEST__INIT;
    return rpc_call(channel, "Check", &request, TIMEOUT_MS, arena, error);
}

static const char *probe_uplink(const void *service, Arena *arena, GError **error)
{
    const Health__HealthCheckResponse *health = ask_health(service, arena, error);
    if (health && health->status != HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING)
        return found_fault(error, "the scheduler answers, but cannot reach etcd");
    return health ? "the scheduler serves this node" : NULL;
}

/* A scheduler serves only nodes here, and a node only schedulers. So a daemon refuses its own certificate,
 * and that refusal shows that it is running. */
static const char *probe_daemon(const void *service, Arena *arena, GError **error)
{
    if (!ask_health(service, arena, error) && !error_is(*error, ERR_DENIED))
        return NULL;
    g_clear_error(error);
    return "it answers";
}

void doctor_check_scheduler_services(Report *report, const Config__Scheduler *config)
{
    static const Check etcd = {
        .name = "etcd",
        .probe = probe_etcd,
        .remedy = "Start more than half of etcd's members, with `systemctl start torpor-etcd` on "
                  "their hosts. See `journalctl -u torpor-etcd`, and `etcdctl alarm list`."
    };
    static const Check daemon = { .name = "scheduler",
                                  .probe = probe_daemon,
                                  .remedy = "Run `systemctl start torpor-scheduler`, and see `journalctl -u "
                                            "torpor-scheduler`. It listens once it has reached etcd." };
    gboolean can_try = doctor_check_certificates(report, config->etcd->tls);
    for (size_t i = 0; can_try && i < config->etcd->n_endpoints; i++)
        report_check(report, &etcd, config->etcd->endpoints[i],
                     &(Service){ .address = config->etcd->endpoints[i], .tls = config->etcd->tls });
    if (doctor_check_certificates(report, config->tls))
        report_check(report, &daemon, config->uplink_listen,
                     &(Service){ .address = config->uplink_listen, .tls = config->tls });
}

void doctor_check_node_services(Report *report, const Config__Node *config)
{
    static const Check uplink = {
        .name = "uplink",
        .probe = probe_uplink,
        .remedy = "Run `torpor doctor` on that scheduler's host, and open the port to this one. "
                  "A node that has been removed or replaced must join again."
    };
    static const Check daemon = {
        .name = "node",
        .probe = probe_daemon,
        .remedy = "Run `systemctl start torpor-node`, and see `journalctl -u torpor-node`."
    };
    if (!doctor_check_certificates(report, config->tls))
        return;
    for (size_t i = 0; i < config->n_schedulers; i++)
        report_check(report, &uplink, config->schedulers[i],
                     &(Service){ .address = config->schedulers[i],
                                 .tls = config->tls,
                                 .server_name = PKI_SCHEDULER_NAME });
    char *address = *config->advertise ? config->advertise : config->listen;
    report_check(report, &daemon, address, &(Service){ .address = address, .tls = config->tls });
}

/* ERR_DENIED counts as a pass, because the scheduler has still recognised the token. */
static const char *probe_api(const void *subject, Arena *arena, GError **error)
{
    Cli *cli = (Cli *)subject;
    Api__ListTemplatesRequest request = API__LIST_TEMPLATES_REQUEST__INIT;
    Retry retry = { .timeout_ms = 1000 };
    if (!client_connect(cli, error))
        return NULL;
    while (!rpc_call(cli->channel, "ListTemplates", &request, TIMEOUT_MS, arena, error) &&
           client_retry(&retry, error))
        continue;
    if (*error && !error_is(*error, ERR_DENIED))
        return NULL;
    g_clear_error(error);
    return "a scheduler answers, and accepts the client's token";
}

void doctor_check_api(Report *report, Cli *cli)
{
    static const Check api = {
        .name = "api",
        .probe = probe_api,
        .remedy = "Check the endpoints, ca_file and token in the client's config, and run `torpor "
                  "doctor` on a scheduler's host."
    };
    report_check(report, &api, cli->config_path, cli);
}
