#include "common/crypto/pki.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/base/file.h"
#include "common/base/text.h"

#define VALID_MS (3650 * 86400000LL)
#define CLOCK_SKEW_SECONDS 86400L
#define CURVE "prime256v1"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIGNUM, BN_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_EXTENSION, X509_EXTENSION_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_STORE_CTX, X509_STORE_CTX_free)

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

/* Takes ownership of the key. */
static gboolean identity_begin(Identity *identity, const char *name, EVP_PKEY *key, int64_t lifetime_ms)
{
    g_autoptr(BIGNUM) serial = BN_new();
    X509 *certificate = identity->certificate = X509_new();
    identity->key = key;
    return identity->key && X509_set_version(certificate, X509_VERSION_3) &&
           BN_rand(serial, 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
           BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), -CLOCK_SKEW_SECONDS) &&
           X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime_ms / 1000) &&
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
    if (!identity_begin(&authority, name, EVP_EC_gen(CURVE), VALID_MS) ||
        !identity_sign(&authority, &authority, extensions))
        return fail_openssl(error, "make the authority", name);
    return identity_save(&authority, path, error);
}

static gboolean sign_leaf(Identity *identity, const Identity *issuer, const char *alt_names)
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
    return identity_sign(identity, issuer, extensions);
}

gboolean identity_issue(Identity *identity, const Identity *issuer, const char *name, const char *alt_names,
                        GError **error)
{
    return (identity_begin(identity, name, EVP_EC_gen(CURVE), VALID_MS) &&
            sign_leaf(identity, issuer, alt_names)) ||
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

static X509 *read_certificate(const char *pem)
{
    g_autoptr(BIO) text = BIO_new_mem_buf(pem, -1);
    return PEM_read_bio_X509(text, NULL, NULL, NULL);
}

/* With no passphrase given, OpenSSL would ask for one on the terminal. */
static EVP_PKEY *read_private_key(const char *pem)
{
    g_autoptr(BIO) text = BIO_new_mem_buf(pem, -1);
    return PEM_read_bio_PrivateKey(text, NULL, NULL, "");
}

static char *text_of(BIO *pem)
{
    char *data = NULL;
    size_t size = BIO_get_mem_data(pem, &data);
    return g_strndup(data, size);
}

static char *format_public_key(const EVP_PKEY *key)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());
    PEM_write_bio_PUBKEY(pem, key);
    return text_of(pem);
}

char *identity_format_certificate(const Identity *identity)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());
    PEM_write_bio_X509(pem, identity->certificate);
    return text_of(pem);
}

static int64_t time_of(const ASN1_TIME *time)
{
    struct tm parts = { 0 };
    ASN1_TIME_to_tm(time, &parts);
    return timegm(&parts) * G_USEC_PER_SEC;
}

gboolean certificate_parse(Certificate *certificate, const char *pem, GError **error)
{
    g_autoptr(X509) parsed = read_certificate(pem);
    char name[256] = "";
    if (!parsed || !X509_get0_pubkey(parsed))
        return fail_openssl(error, "read", "the certificate");
    X509_NAME_get_text_by_NID(X509_get_subject_name(parsed), NID_commonName, name, sizeof name);
    int64_t start_us = time_of(X509_get0_notBefore(parsed)), end_us = time_of(X509_get0_notAfter(parsed));
    /* This is the time of issue if Torpor has issued the certificate. */
    int64_t issued_us = start_us + CLOCK_SKEW_SECONDS * G_USEC_PER_SEC;
    *certificate = (Certificate){ .name = g_strdup(name),
                                  .public_key = format_public_key(X509_get0_pubkey(parsed)),
                                  .issue_time_us = issued_us < end_us ? issued_us : start_us,
                                  .expire_time_us = end_us };
    return TRUE;
}

void certificate_clear(Certificate *certificate)
{
    g_clear_pointer(&certificate->name, g_free);
    g_clear_pointer(&certificate->public_key, g_free);
}

gboolean identity_parse(Identity *identity, const char *certificate, const char *key, GError **error)
{
    if (!(identity->certificate = read_certificate(certificate)))
        return fail_openssl(error, "read", "the certificate");
    if (!(identity->key = read_private_key(key)))
        return fail_openssl(error, "read", "the key");
    gboolean fits = X509_check_private_key(identity->certificate, identity->key);
    ERR_clear_error();
    return fits || fail(error, ERR_INVALID, "the key does not fit the certificate");
}

static STACK_OF(X509) * read_certificates(const char *pem)
{
    STACK_OF(X509) *all = sk_X509_new_null();
    g_autoptr(BIO) text = BIO_new_mem_buf(pem, -1);
    for (X509 *next; (next = PEM_read_bio_X509(text, NULL, NULL, NULL));)
        sk_X509_push(all, next);
    return all;
}

gboolean pki_verify(const char *certificate, const char *authorities, GError **error)
{
    STACK_OF(X509) *chain = read_certificates(certificate), *trusted = read_certificates(authorities);
    g_autoptr(X509_STORE_CTX) context = X509_STORE_CTX_new();
    gboolean valid = X509_STORE_CTX_init(context, NULL, sk_X509_value(chain, 0), chain);
    X509_STORE_CTX_set0_trusted_stack(context, trusted);
    valid = valid && X509_verify_cert(context) > 0;
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(trusted, X509_free);
    ERR_clear_error();
    return valid ||
           fail(error, ERR_INVALID, "%s", X509_verify_cert_error_string(X509_STORE_CTX_get_error(context)));
}

static gboolean write_new_key(const char *path, GError **error)
{
    g_autoptr(EVP_PKEY) key = EVP_EC_gen(CURVE);
    g_autoptr(BIO) pem = BIO_new(BIO_s_secmem());
    return key && PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL)
               ? save_pem(pem, path, "", error)
               : fail_openssl(error, "make the key", path);
}

char *pki_obtain_key(const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_EXISTS) && !write_new_key(path, error))
        return NULL;
    g_autofree char *text = file_read_text(path, error);
    g_autoptr(EVP_PKEY) key = text ? read_private_key(text) : NULL;
    if (text && !key)
        fail_openssl(error, "read the key", path);
    return key ? format_public_key(key) : NULL;
}

/* Takes ownership of the key. */
static char *certify(const Identity *issuer, const char *name, EVP_PKEY *key, int64_t lifetime_ms,
                     GError **error)
{
    g_auto(Identity) identity = { 0 };
    g_autofree char *alt_names = g_strconcat("DNS:", name, NULL);
    if (identity_begin(&identity, name, key, lifetime_ms) && sign_leaf(&identity, issuer, alt_names))
        return identity_format_certificate(&identity);
    fail_openssl(error, "issue a certificate for", name);
    return NULL;
}

char *pki_certify(const Identity *issuer, const char *name, const char *public_key, int64_t lifetime_ms,
                  GError **error)
{
    g_autoptr(BIO) text = BIO_new_mem_buf(public_key, -1);
    g_autoptr(EVP_PKEY) key = PEM_read_bio_PUBKEY(text, NULL, NULL, "");
    char curve[32];
    if (key && EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL) && g_str_equal(curve, CURVE))
        return certify(issuer, name, g_steal_pointer(&key), lifetime_ms, error);
    ERR_clear_error();
    error_set(error, ERR_INVALID, "the public key must be a P-256 key, in PEM");
    return NULL;
}

char *pki_renew(const Identity *issuer, const char *certificate, int64_t lifetime_ms, GError **error)
{
    g_auto(Certificate) facts = { 0 };
    if (!certificate_parse(&facts, certificate, error))
        return NULL;
    g_autoptr(X509) old = read_certificate(certificate);
    return certify(issuer, facts.name, X509_get_pubkey(old), lifetime_ms, error);
}

char *pki_node_name(const char *common_name)
{
    if (!g_str_has_suffix(common_name, PKI_NODE_SUFFIX))
        return NULL;
    g_autofree char *name = g_strndup(common_name, strlen(common_name) - strlen(PKI_NODE_SUFFIX));
    g_autoptr(GError) ignored = NULL;
    return name_check("node", name, &ignored) ? g_steal_pointer(&name) : NULL;
}
