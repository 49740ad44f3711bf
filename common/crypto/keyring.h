/* A file of master keys: 64 hex digits a line, the newest last. */
#pragma once
#include "common/crypto/crypto.h"

#define LIMIT_KEYRING_KEYS 16

typedef struct {
    Key keys[LIMIT_KEYRING_KEYS];
    size_t count;
} Keyring;

/* After a success, the keyring has at least one key. */
gboolean keyring_load(Keyring *ring, const char *path, GError **error);
/* Replaces a file that exists, atomically, and keeps its owner and mode. */
gboolean keyring_save(const Keyring *ring, const char *path, GError **error);
const Key *keyring_newest(const Keyring *ring);
void keyring_wipe(Keyring *ring);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Keyring, keyring_wipe)
