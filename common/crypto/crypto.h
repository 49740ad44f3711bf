/* Hashing, random bytes and authenticated encryption. Safe from any thread. */
#pragma once
#include "common/base/message.h"

#define SHA256_BYTES 32
#define KEY_BYTES 32
/* Sealing adds a nonce and a tag. */
#define SEAL_OVERHEAD_BYTES 28

typedef struct {
    uint8_t bytes[SHA256_BYTES];
} Digest;

typedef struct {
    char id[17];
    uint8_t secret[KEY_BYTES];
} Key;

Digest digest_of(const void *data, size_t size);
char *digest_hex(Binary data);
gboolean digest_equals(const Digest *digest, Binary other);
/* Compares in constant time, so that timing does not reveal where the two strings differ. */
gboolean secret_equals(const char *a, const char *b);

char *random_hex(size_t bytes);

/* Derives the key's id from the secret. Returns FALSE if the secret has the wrong length. */
gboolean key_init(Key *key, Binary secret);
void key_generate(Key *key);
void key_wipe(Key *key);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Key, key_wipe)

/* Encrypts with AES-256-GCM, under a subkey that is derived from `context`. So the result opens only with the
 * same context, and no key is used so often that random nonces could collide. */
GBytes *key_seal(const Key *key, Binary context, Binary plain);
/* ERR_DAMAGED if the data is not what was sealed. */
GBytes *key_open(const Key *key, Binary context, Binary sealed, GError **error);
