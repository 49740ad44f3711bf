#include "common/crypto/tls.h"

#include "common/base/file.h"
#include "common/base/text.h"

gboolean certificate_load(Certificate *certificate, const char *path, GError **error)
{
    g_autofree char *pem = file_read_text(path, error);
    return pem && (certificate_parse(certificate, pem, error) || fail_in(error, "%s: ", path));
}

gboolean tls_check_identity(const Config__Tls *tls, Certificate *own, GError **error)
{
    if (!certificate_load(own, tls->cert_file, error))
        return fail_in(error, "cert_file: ");
    g_autofree char *end = time_format(own->expire_time_us);
    if (g_get_real_time() >= own->expire_time_us)
        return fail(error, ERR_PRECONDITION, "cert_file: the certificate has expired, at %s", end);
    g_autofree char *certificate = file_read_text(tls->cert_file, error);
    g_autofree char *key =
        certificate ? file_read_text(*tls->key_file ? tls->key_file : tls->cert_file, error) : NULL;
    g_auto(Identity) identity = { 0 };
    return (key && identity_parse(&identity, certificate, key, error)) || fail_in(error, "key_file: ");
}

gboolean tls_check_member(const Config__Tls *tls, Certificate *own, GError **error)
{
    if (!tls_check_identity(tls, own, error))
        return FALSE;
    g_autofree char *certificate = file_read_text(tls->cert_file, error);
    g_autofree char *authorities = certificate ? file_read_text(tls->ca_file, error) : NULL;
    return (authorities && pki_verify(certificate, authorities, error)) ||
           fail_in(error, "ca_file does not vouch for the certificate in cert_file: ");
}
