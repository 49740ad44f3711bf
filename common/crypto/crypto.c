#include "common/crypto/crypto.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include "common/base/text.h"

#define NONCE_BYTES 12
#define TAG_BYTES (SEAL_OVERHEAD_BYTES - NONCE_BYTES)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

/* Checks an OpenSSL call that no input can make fail. */
static void must(int succeeded)
{
    if (succeeded <= 0)
        g_error("OpenSSL has failed");
}

Digest digest_of(const void *data, size_t size)
{
    Digest digest;
    must(SHA256(data, size, digest.bytes) != NULL);
    return digest;
}

char *digest_hex(Binary data)
{
    Digest digest = digest_of(data.data, data.len);
    return hex_encode(digest.bytes, SHA256_BYTES);
}

gboolean digest_equals(const Digest *digest, Binary other)
{
    return other.len == SHA256_BYTES && CRYPTO_memcmp(digest->bytes, other.data, SHA256_BYTES) == 0;
}

gboolean secret_equals(const char *a, const char *b)
{
    Digest of_a = digest_of(a, strlen(a)), of_b = digest_of(b, strlen(b));
    return digest_equals(&of_a, (Binary){ SHA256_BYTES, of_b.bytes });
}

char *random_hex(size_t bytes)
{
    g_autofree uint8_t *data = g_malloc(bytes);
    must(RAND_bytes(data, (int)bytes));
    return hex_encode(data, bytes);
}

gboolean key_init(Key *key, Binary secret)
{
    if (secret.len != KEY_BYTES)
        return FALSE;
    g_autofree char *digest = digest_hex(secret);
    g_strlcpy(key->id, digest, sizeof key->id);
    memcpy(key->secret, secret.data, KEY_BYTES);
    return TRUE;
}

void key_generate(Key *key)
{
    uint8_t secret[KEY_BYTES];
    must(RAND_priv_bytes(secret, KEY_BYTES));
    key_init(key, (Binary){ KEY_BYTES, secret });
    OPENSSL_cleanse(secret, KEY_BYTES);
}

void key_wipe(Key *key)
{
    OPENSSL_cleanse(key, sizeof *key);
}

static EVP_CIPHER_CTX *start_cipher(const Key *key, Binary context, const uint8_t *nonce, int encrypt)
{
    uint8_t subkey[KEY_BYTES];
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    must(HMAC(EVP_sha256(), key->secret, KEY_BYTES, context.data, context.len, subkey, NULL) != NULL);
    must(EVP_CipherInit(cipher, EVP_aes_256_gcm(), subkey, nonce, encrypt));
    OPENSSL_cleanse(subkey, KEY_BYTES);
    return cipher;
}

GBytes *key_seal(const Key *key, Binary context, Binary plain)
{
    g_assert(plain.len < INT_MAX);
    uint8_t *sealed = g_malloc(plain.len + SEAL_OVERHEAD_BYTES), *tag = sealed + NONCE_BYTES + plain.len;
    int length = 0;
    must(RAND_bytes(sealed, NONCE_BYTES));
    g_autoptr(EVP_CIPHER_CTX) cipher = start_cipher(key, context, sealed, TRUE);
    must(EVP_CipherUpdate(cipher, sealed + NONCE_BYTES, &length, plain.data, (int)plain.len));
    must(EVP_CipherFinal(cipher, tag, &length));
    must(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
    return g_bytes_new_take(sealed, plain.len + SEAL_OVERHEAD_BYTES);
}

GBytes *key_open(const Key *key, Binary context, Binary sealed, GError **error)
{
    if (sealed.len >= SEAL_OVERHEAD_BYTES && sealed.len < INT_MAX) {
        int size = (int)sealed.len - SEAL_OVERHEAD_BYTES, length = 0;
        g_autofree uint8_t *plain = g_malloc(size + 1);
        g_autoptr(EVP_CIPHER_CTX) cipher = start_cipher(key, context, sealed.data, FALSE);
        must(EVP_CipherUpdate(cipher, plain, &length, sealed.data + NONCE_BYTES, size));
        must(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, sealed.data + NONCE_BYTES + size));
        if (EVP_CipherFinal(cipher, plain + size, &length) > 0)
            return g_bytes_new_take(g_steal_pointer(&plain), size);
    }
    error_set(error, ERR_DAMAGED, "damaged: it fails authentication");
    return NULL;
}
