/* Checks that certificates have not expired, and match their keys and authorities. */
#include "cli/doctor/checks.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/crypto/pki.h"

#define NOTICE_US (30 * G_TIME_SPAN_DAY)

/* A node renews its certificate long before the last quarter of its lifetime, so only that quarter gets a
 * warning. */
static const char *probe_expiry(const void *path, Arena *arena, GError **error)
{
    g_autofree char *pem = file_read_text(path, error);
    g_auto(Certificate) certificate = { 0 };
    if (!pem || !certificate_parse(&certificate, pem, error))
        return NULL;
    g_autofree char *end = time_format(certificate.expire_time_us);
    int64_t left_us = certificate.expire_time_us - g_get_real_time();
    if (left_us <= 0)
        return found_fault(error, "it expired at %s", end);
    if (left_us < MIN(NOTICE_US, (certificate.expire_time_us - certificate.issue_time_us) / 4))
        return found_warning(error, "it expires soon, at %s", end);
    return arena_printf(arena, "good until %s", end);
}

static const char *probe_identity(const void *subject, Arena *arena, GError **error)
{
    const Config__Tls *tls = subject;
    RpcTls pem;
    g_auto(Identity) identity = { 0 };
    if (!yaml_require(tls, "ca_file key_file", error) ||
        !rpc_tls_load(&pem, arena, tls->ca_file, tls->cert_file, tls->key_file, error) ||
        !identity_parse(&identity, pem.cert, pem.key, error))
        return NULL;
    g_autoptr(GError) cause = NULL;
    if (!pki_verify(pem.cert, pem.ca, &cause))
        return found_fault(error, "it is not valid under %s: %s", tls->ca_file, cause->message);
    return probe_expiry(tls->cert_file, arena, error);
}

gboolean doctor_check_certificates(Report *report, const Config__Tls *tls)
{
    static const Check authority = {
        .name = "authority",
        .probe = probe_expiry,
        .remedy = "Check this host's clock. Otherwise give every host the certificate of a "
                  "new authority, and then one of its own from that."
    };
    static const Check identity = {
        .name = "certificate",
        .probe = probe_identity,
        .remedy = "Check the clock. A node gets a new one from `torpor node token NAME "
                  "--replace | torpor node join`; for any other, issue one from its authority."
    };
    return !tls || ((!*tls->ca_file || report_check(report, &authority, tls->ca_file, tls->ca_file)) &&
                    (!*tls->cert_file || report_check(report, &identity, tls->cert_file, tls)));
}
