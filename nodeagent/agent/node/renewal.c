#include "nodeagent/agent/node/renewal.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define CALL_TIMEOUT_MS 5000
#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 600000
/* The wall clock may be set, or the machine suspended. */
#define LONGEST_SLEEP_MS 60000

typedef struct {
    Node *node;
    RpcServer *server;
    RpcTls tls;
    char *stored; /* What the file has, as far as this process knows. */
    int64_t due_us;
} Renewal;

typedef struct {
    const char *path, *old, *new;
} Replacement;

/* A certificate that someone else has put there may be for another key. */
static gboolean replace_file(void *arg, GError **error)
{
    const Replacement *replacement = arg;
    g_autofree char *present = file_read_text(replacement->path, error);
    if (present && !g_str_equal(present, replacement->old))
        return fail(error, ERR_PRECONDITION, "%s has been replaced; restart the agent to use it",
                    replacement->path);
    g_autofree char *text = g_strconcat(replacement->new, "\n", NULL);
    return present && file_replace(replacement->path, text, strlen(text), error);
}

/* The node uses the new certificate even if it cannot write it to disk. The expiry metric then still shows
 * the certificate on disk. */
static gboolean renew(Renewal *renewal, GError **error)
{
    Node *node = renewal->node;
    g_autoptr(Arena) arena = arena_new();
    g_auto(Certificate) fresh = { 0 };
    Api__CertificateRequest request = API__CERTIFICATE_REQUEST__INIT;
    const Api__Certificate *issued =
        rpc_call(node->uplink, "RenewCertificate", &request, CALL_TIMEOUT_MS, arena, error);
    if (!issued || !certificate_parse(&fresh, issued->pem, error))
        return FALSE;
    if (!pki_verify(issued->pem, renewal->tls.ca, error))
        return fail_in(error, "the new one is not valid here: ");
    RpcTls tls = { .ca = renewal->tls.ca, .cert = g_strstrip(issued->pem), .key = renewal->tls.key };
    rpc_server_set_tls(renewal->server, &tls);
    rpc_channel_set_tls(node->uplink, &tls);
    if (!loop_offload(
            replace_file,
            &(Replacement){ .path = node->config->tls->cert_file, .old = renewal->stored, .new = tls.cert },
            error))
        return FALSE;
    g_free(renewal->stored);
    renewal->stored = g_strdup(tls.cert);
    node->certificate_expiry_us = fresh.expire_time_us;
    renewal->due_us = g_get_real_time() + (fresh.expire_time_us - g_get_real_time()) / 3;
    log_info("the certificate is renewed, until %s", arena_take(arena, time_format(fresh.expire_time_us)));
    return TRUE;
}

static void keep_renewing(void *arg)
{
    Renewal *renewal = arg;
    for (int64_t delay_ms = FIRST_RETRY_MS;;) {
        g_autoptr(GError) error = NULL;
        int64_t wait_ms = (renewal->due_us - g_get_real_time()) / 1000;
        if (wait_ms > 0) {
            coro_sleep(MIN(wait_ms, LONGEST_SLEEP_MS));
        } else if (renew(renewal, &error)) {
            delay_ms = FIRST_RETRY_MS;
        } else {
            int64_t left_ms = (renewal->node->certificate_expiry_us - g_get_real_time()) / 1000;
            log_warning("renew the certificate: %s%s", error->message,
                        left_ms > 0 ? "" : "; " RENEWAL_ADVICE);
            coro_back_off(&delay_ms, left_ms > 0 ? CLAMP(left_ms / 8, FIRST_RETRY_MS, LONGEST_RETRY_MS)
                                                 : LONGEST_RETRY_MS);
        }
    }
}

void renewal_start(Node *node, RpcServer *server, const RpcTls *tls, const Certificate *own)
{
    Renewal renewal = { .node = node,
                        .server = server,
                        .tls = *tls,
                        .stored = g_strdup(tls->cert),
                        .due_us = own->issue_time_us + (own->expire_time_us - own->issue_time_us) / 3 };
    node->certificate_expiry_us = own->expire_time_us;
    coro_spawn(keep_renewing, g_memdup2(&renewal, sizeof renewal));
}
