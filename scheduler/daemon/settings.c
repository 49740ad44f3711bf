#include "scheduler/daemon/settings.h"

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/check.h"
#include "common/config/yaml.h"
#include "common/crypto/tls.h"
#include "scheduler/daemon/gauges.h"
#include "scheduler/daemon/held_store.h"

#define LEAST_TOKEN_LENGTH 32
#define REQUIRED_KEYS                                                                                        \
    "listen uplink_listen tls.ca_file tls.cert_file tls.key_file etcd.endpoints store master_key_file "      \
    "admin_token_file"

static gboolean check_addresses(const Config__Scheduler *config, GError **error)
{
    for (size_t i = 0; i < config->etcd->n_endpoints; i++) {
        const char *url = config->etcd->endpoints[i], *scheme_end = strstr(url, "://");
        g_autofree char *shown = text_excerpt(url);
        g_autoptr(GError) ignored = NULL;
        if (scheme_end ? !g_uri_split_network(url, 0, NULL, NULL, NULL, NULL) ||
                             (!g_str_has_prefix(url, "http://") && !g_str_has_prefix(url, "https://"))
                       : !*url || !config_check_address("", url, &ignored))
            return fail(error, ERR_INVALID,
                        "etcd.endpoints[%zu]: \"%s\" is not a URL such as https://HOST:PORT", i, shown);
    }
    const Config__Authority *authority = config->authority;
    return config_check_address("listen", config->listen, error) &&
           config_check_address("uplink_listen", config->uplink_listen, error) &&
           (!authority ||
            (config_check_addresses("authority.endpoints", authority->endpoints, authority->n_endpoints,
                                    error) &&
             config_check_addresses("authority.uplinks", authority->uplinks, authority->n_uplinks, error)));
}

static gboolean load_tls(Scheduler *scheduler, const Config__Tls *tls, Arena *arena, GError **error)
{
    g_auto(Certificate) own = { 0 };
    g_auto(Certificate) authority = { 0 };
    if (!certificate_load(&authority, tls->ca_file, error))
        return fail_in(error, "tls.ca_file: ");
    if (!tls_check_member(tls, &own, error))
        return fail_in(error, "tls.");
    if (!g_str_equal(own.name, PKI_SCHEDULER_NAME))
        return fail(error, ERR_INVALID, "tls.cert_file: its common name must be " PKI_SCHEDULER_NAME);
    gauges_note_certificate("scheduler", own.expire_time_us);
    gauges_note_certificate("authority", authority.expire_time_us);
    return rpc_tls_load(&scheduler->tls, arena, tls->ca_file, tls->cert_file, tls->key_file, error) ||
           fail_in(error, "tls: ");
}

static gboolean check_etcd_tls(const Config__Tls *tls, GError **error)
{
    g_auto(Certificate) own = { 0 };
    if (!tls || !*tls->cert_file)
        return TRUE;
    if (!tls_check_identity(tls, &own, error))
        return fail_in(error, "etcd.tls.");
    gauges_note_certificate("etcd-client", own.expire_time_us);
    return TRUE;
}

static gboolean load_authority(Scheduler *scheduler, const char *key_file, GError **error)
{
    g_autofree char *key = file_read_text(key_file, error);
    return (key && identity_parse(&scheduler->authority, scheduler->tls.ca, key, error)) ||
           fail_in(error, "authority.key_file must be that of the first certificate in tls.ca_file: ");
}

static gboolean load_token(Scheduler *scheduler, const char *path, GError **error)
{
    if (!(scheduler->admin_token = file_read_text(path, error)))
        return fail_in(error, "admin_token_file: ");
    return strlen(scheduler->admin_token) >= LEAST_TOKEN_LENGTH ||
           fail(error, ERR_INVALID, "admin_token_file: a token has at least %d characters",
                LEAST_TOKEN_LENGTH);
}

gboolean settings_load(Scheduler *scheduler, Config__Scheduler *config, Keyring *keyring, Arena *arena,
                       GError **error)
{
    SchedulerContext *context = &scheduler->context;
    if (!yaml_require(config, REQUIRED_KEYS, error) || !scheduler_complete_config(config, error) ||
        !check_addresses(config, error) || !config_check_files(config, error) ||
        !load_tls(scheduler, config->tls, arena, error) || !check_etcd_tls(config->etcd->tls, error) ||
        (config->authority && !load_authority(scheduler, config->authority->key_file, error)) ||
        !load_token(scheduler, config->admin_token_file, error))
        return FALSE;
    if (!keyring_load(keyring, config->master_key_file, error))
        return fail_in(error, "master_key_file: ");
    if (!egress_policy_init(&context->reach, config->egress, arena, error))
        return fail_in(error, "egress.");
    if (!(context->store = store_open(config->store, error)))
        return fail_in(error, "store: ");
    if (config->hold_deletions)
        context->store = held_store_new(context->store);
    context->config = config;
    context->outward = http_client_new(pki_trust_file(config->egress ? config->egress->ca_file : ""), "", "");
    return TRUE;
}
