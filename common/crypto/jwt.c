#include "common/crypto/jwt.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/evp.h>

#include "common/crypto/crypto.h"

/* The size of a coordinate, and of each half of a signature. */
#define NUMBER_BYTES 32
#define SIGNATURE_BYTES ((size_t)2 * NUMBER_BYTES)
#define DER_SIGNATURE_BYTES 80

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ECDSA_SIG, ECDSA_SIG_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)

struct JwtKey {
    EVP_PKEY *pair;
    char *id, *x, *y;
};

static char *encode(const void *data, size_t size)
{
    char *text = g_base64_encode(data, size);
    text[strcspn(text, "=")] = '\0';
    return g_strdelimit(g_strdelimit(text, "+", '-'), "/", '_');
}

/* Returns empty bytes unless the text is exactly what encode() would produce. */
static GBytes *decode(const char *text)
{
    g_autofree char *padded = g_strconcat(text, &"==="[3 - (-strlen(text) & 3)], NULL);
    gsize size = 0;
    guchar *data = g_base64_decode(g_strdelimit(g_strdelimit(padded, "-", '+'), "_", '/'), &size);
    g_autofree char *again = encode(data, size);
    return g_bytes_new_take(data, g_str_equal(again, text) ? size : 0);
}

/* Takes ownership of the value. */
static char *encode_json(json_t *value)
{
    g_autofree char *text = json_dumps(value, JSON_COMPACT);
    json_decref(value);
    return encode(text, strlen(text));
}

GBytes *jwt_key_generate(void)
{
    g_autoptr(EVP_PKEY) pair = EVP_EC_gen("P-256");
    unsigned char *der = NULL;
    int size = pair ? i2d_PrivateKey(pair, &der) : 0;
    if (size <= 0)
        g_error("OpenSSL has failed");
    GBytes *copy = g_bytes_new(der, size);
    OPENSSL_clear_free(der, size);
    return copy;
}

JwtKey *jwt_key_load(Binary der, GError **error)
{
    const unsigned char *cursor = der.data;
    g_autoptr(EVP_PKEY) pair = d2i_PrivateKey(EVP_PKEY_EC, NULL, &cursor, (long)der.len);
    uint8_t point[1 + 2 * NUMBER_BYTES];
    size_t size = 0;
    if (!pair ||
        !EVP_PKEY_get_octet_string_param(pair, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, point, sizeof point,
                                         &size) ||
        size != sizeof point) {
        error_set(error, ERR_DAMAGED, "the signing key is damaged");
        return NULL;
    }
    JwtKey *key = g_new(JwtKey, 1);
    *key = (JwtKey){ .pair = g_steal_pointer(&pair),
                     .id = encode(digest_of(point, size).bytes, 12),
                     .x = encode(point + 1, NUMBER_BYTES),
                     .y = encode(point + 1 + NUMBER_BYTES, NUMBER_BYTES) };
    return key;
}

char *jwt_key_publish(const JwtKey *key)
{
    g_autoptr(json_t) set = json_pack("{s[{ss ss ss ss ss ss ss}]}", "keys", "kty", "EC", "crv", "P-256",
                                      "alg", "ES256", "use", "sig", "kid", key->id, "x", key->x, "y", key->y);
    return json_dumps(set, JSON_COMPACT);
}

static char *header_of(const JwtKey *key, const char *type)
{
    return encode_json(json_pack("{ss ss ss}", "alg", "ES256", "typ", type, "kid", key->id));
}

char *jwt_sign(const JwtKey *key, const char *type, json_t *claims)
{
    g_autofree char *header = header_of(key, type), *payload = encode_json(claims);
    g_autofree char *content = g_strconcat(header, ".", payload, NULL);
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    uint8_t der[DER_SIGNATURE_BYTES], halves[SIGNATURE_BYTES];
    size_t size = sizeof der;
    if (EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key->pair) != 1 ||
        EVP_DigestSign(context, der, &size, (const uint8_t *)content, strlen(content)) != 1)
        g_error("OpenSSL has failed");
    g_autoptr(ECDSA_SIG) numbers = d2i_ECDSA_SIG(NULL, &(const unsigned char *){ der }, (long)size);
    BN_bn2binpad(ECDSA_SIG_get0_r(numbers), halves, NUMBER_BYTES);
    BN_bn2binpad(ECDSA_SIG_get0_s(numbers), halves + NUMBER_BYTES, NUMBER_BYTES);
    g_autofree char *signature = encode(halves, sizeof halves);
    return g_strconcat(content, ".", signature, NULL);
}

static gboolean is_signed(const JwtKey *key, Binary content, Binary halves)
{
    if (halves.len != SIGNATURE_BYTES)
        return FALSE;
    g_autoptr(ECDSA_SIG) numbers = ECDSA_SIG_new();
    ECDSA_SIG_set0(numbers, BN_bin2bn(halves.data, NUMBER_BYTES, NULL),
                   BN_bin2bn(halves.data + NUMBER_BYTES, NUMBER_BYTES, NULL));
    uint8_t der[DER_SIGNATURE_BYTES];
    int size = i2d_ECDSA_SIG(numbers, &(unsigned char *){ der });
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    return size > 0 && EVP_DigestVerifyInit(context, NULL, EVP_sha256(), NULL, key->pair) == 1 &&
           EVP_DigestVerify(context, der, size, content.data, content.len) == 1;
}

/* The header is compared with ours and never parsed, so a token cannot choose how it is checked. */
json_t *jwt_open(const JwtKey *key, const char *type, const char *token)
{
    g_auto(GStrv) parts = g_strsplit(token, ".", 4);
    g_autofree char *header = header_of(key, type);
    if (g_strv_length(parts) != 3 || !g_str_equal(parts[0], header))
        return NULL;
    g_autoptr(GBytes) signature = decode(parts[2]);
    if (!is_signed(key, (Binary){ strrchr(token, '.') - token, (uint8_t *)token },
                   binary_from_bytes(signature)))
        return NULL;
    g_autoptr(GBytes) payload = decode(parts[1]);
    return json_loadb(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload), 0, NULL);
}
