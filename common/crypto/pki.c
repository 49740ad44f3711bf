#include "common/crypto/pki.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/base/file.h"
#include "common/base/text.h"

#define VALID_DAYS 3650
#define CLOCK_SKEW_SECONDS 86400L

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIGNUM, BN_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_EXTENSION, X509_EXTENSION_free)

void identity_clear(Identity *identity)
{
    X509_free(identity->certificate);
    EVP_PKEY_free(identity->key);
}

static gboolean fail_openssl(GError **error, const char *doing, const char *subject)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    return fail(error, ERR_INVALID, "%s %s: %s", doing, subject, reason ? reason : "OpenSSL refuses");
}

static gboolean save_pem(BIO *pem, const char *path, const char *suffix, GError **error)
{
    g_autofree char *file = g_strconcat(path, suffix, NULL);
    char *data = NULL;
    size_t size = BIO_get_mem_data(pem, &data);
    return file_replace(file, data, size, error);
}

static gboolean identity_save(const Identity *identity, const char *path, GError **error)
{
    g_autoptr(BIO) key = BIO_new(BIO_s_secmem());
    g_autoptr(BIO) certificate = BIO_new(BIO_s_mem());
    if (!PEM_write_bio_PrivateKey(key, identity->key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_X509(certificate, identity->certificate))
        return fail_openssl(error, "encode", path);
    return save_pem(key, path, ".key", error) && save_pem(certificate, path, ".crt", error);
}

gboolean identity_load(Identity *identity, const char *path, GError **error)
{
    g_autofree char *key_path = g_strconcat(path, ".key", NULL);
    g_autofree char *certificate_path = g_strconcat(path, ".crt", NULL);
    g_autoptr(BIO) key = BIO_new_file(key_path, "r");
    g_autoptr(BIO) certificate = BIO_new_file(certificate_path, "r");
    identity->key = key ? PEM_read_bio_PrivateKey(key, NULL, NULL, NULL) : NULL;
    identity->certificate = certificate ? PEM_read_bio_X509(certificate, NULL, NULL, NULL) : NULL;
    return (identity->key && identity->certificate) || fail_openssl(error, "read the authority", path);
}

static gboolean identity_begin(Identity *identity, const char *name)
{
    g_autoptr(BIGNUM) serial = BN_new();
    X509 *certificate = identity->certificate = X509_new();
    identity->key = EVP_EC_gen("P-256");
    return identity->key && X509_set_version(certificate, X509_VERSION_3) &&
           BN_rand(serial, 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
           BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), -CLOCK_SKEW_SECONDS) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), VALID_DAYS, 0, NULL) &&
           X509_set_pubkey(certificate, identity->key) &&
           X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                      (const unsigned char *)name, -1, -1, 0);
}

/* `extensions` is pairs of a name and a value. */
static gboolean identity_sign(Identity *identity, const Identity *issuer, const char *const *extensions)
{
    X509V3_CTX context = { 0 };
    X509V3_set_ctx(&context, issuer->certificate, identity->certificate, NULL, NULL, 0);
    for (; *extensions; extensions += 2) {
        g_autoptr(X509_EXTENSION) extension = X509V3_EXT_conf(NULL, &context, extensions[0], extensions[1]);
        if (!extension || !X509_add_ext(identity->certificate, extension, -1))
            return FALSE;
    }
    return X509_set_issuer_name(identity->certificate, X509_get_subject_name(issuer->certificate)) &&
           X509_sign(identity->certificate, issuer->key, EVP_sha256());
}

gboolean pki_make_authority(const char *path, const char *name, GError **error)
{
    static const char *const extensions[] = {
        "basicConstraints",
        "critical,CA:TRUE",
        "keyUsage",
        "critical,keyCertSign,cRLSign",
        "subjectKeyIdentifier",
        "hash",
        NULL,
    };
    g_auto(Identity) authority = { 0 };
    if (!identity_begin(&authority, name) || !identity_sign(&authority, &authority, extensions))
        return fail_openssl(error, "make the authority", name);
    return identity_save(&authority, path, error);
}

gboolean identity_issue(Identity *identity, const Identity *issuer, const char *name, const char *alt_names,
                        GError **error)
{
    const char *const extensions[] = {
        "keyUsage",
        "critical,digitalSignature",
        "extendedKeyUsage",
        "serverAuth,clientAuth",
        "subjectAltName",
        alt_names,
        "authorityKeyIdentifier",
        "keyid",
        NULL,
    };
    return (identity_begin(identity, name) && identity_sign(identity, issuer, extensions)) ||
           fail_openssl(error, "issue a certificate for", name);
}

gboolean pki_issue(const char *authority, const char *path, const char *name, const char *alt_names,
                   GError **error)
{
    g_auto(Identity) issuer = { 0 };
    g_auto(Identity) identity = { 0 };
    return identity_load(&issuer, authority, error) &&
           identity_issue(&identity, &issuer, name, alt_names, error) &&
           identity_save(&identity, path, error);
}

const char *pki_trust_file(const char *configured)
{
    const char *from_environment = g_getenv(X509_get_default_cert_file_env());
    return *configured ? configured : from_environment ? from_environment : X509_get_default_cert_file();
}

char *pki_name_of(const char *certificate, GError **error)
{
    g_autoptr(BIO) pem = BIO_new_mem_buf(certificate, -1);
    g_autoptr(X509) parsed = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    char name[256];
    if (parsed &&
        X509_NAME_get_text_by_NID(X509_get_subject_name(parsed), NID_commonName, name, sizeof name) > 0)
        return g_strdup(name);
    fail_openssl(error, "read the common name of", "the certificate");
    return NULL;
}

char *pki_node_name(const char *common_name)
{
    if (!g_str_has_suffix(common_name, PKI_NODE_SUFFIX))
        return NULL;
    g_autofree char *name = g_strndup(common_name, strlen(common_name) - strlen(PKI_NODE_SUFFIX));
    return name_check("node", name, NULL) ? g_steal_pointer(&name) : NULL;
}
