#include "common/crypto/keyring.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"

#define LINE_BYTES (2 * KEY_BYTES + 1)

static gboolean parse_key(Key *key, const char *digits)
{
    uint8_t secret[KEY_BYTES];
    size_t length = 0;
    gboolean valid = OPENSSL_hexstr2buf_ex(secret, KEY_BYTES, &length, digits, 0) &&
                     key_init(key, (Binary){ length, secret });
    OPENSSL_cleanse(secret, KEY_BYTES);
    return valid;
}

static gboolean parse_keys(Keyring *ring, char *text)
{
    char *rest = NULL;
    for (const char *word; (word = strtok_r(rest ? NULL : text, " \t\r\n", &rest));)
        if (ring->count == LIMIT_KEYRING_KEYS || !parse_key(&ring->keys[ring->count++], word))
            return FALSE;
    return ring->count > 0;
}

gboolean keyring_load(Keyring *ring, const char *path, GError **error)
{
    g_autofree char *text = file_read_text(path, error);
    if (!text)
        return FALSE;
    g_auto(Keyring) read = { 0 };
    size_t size = strlen(text);
    gboolean valid = parse_keys(&read, text);
    OPENSSL_cleanse(text, size);
    if (valid)
        *ring = read;
    return valid ||
           fail(error, ERR_INVALID,
                "%s must hold 64 hex digits, as from `openssl rand -hex 32`, on each of 1 to %d lines", path,
                LIMIT_KEYRING_KEYS);
}

static gboolean write_keys(const Keyring *ring, const char *path, GError **error)
{
    char text[LIMIT_KEYRING_KEYS * LINE_BYTES];
    for (size_t i = 0; i < ring->count; i++) {
        OPENSSL_buf2hexstr_ex(text + i * LINE_BYTES, LINE_BYTES, NULL, ring->keys[i].secret, KEY_BYTES, 0);
        text[(i + 1) * LINE_BYTES - 1] = '\n';
    }
    gboolean ok = file_replace(path, text, ring->count * LINE_BYTES, error);
    OPENSSL_cleanse(text, sizeof text);
    return ok;
}

gboolean keyring_save(const Keyring *ring, const char *path, GError **error)
{
    struct stat status;
    g_autofree char *real = realpath(path, NULL);
    if (!real || stat(real, &status) < 0)
        return fail_errno(error, "examine %s", path);
    g_autofree char *draft = g_strconcat(real, ".draft", NULL), *folder = g_path_get_dirname(real);
    if (!write_keys(ring, draft, error))
        return FALSE;
    if (chown(draft, status.st_uid, status.st_gid) == 0 && chmod(draft, status.st_mode & ACCESSPERMS) == 0 &&
        rename(draft, real) == 0)
        return path_sync(folder, error);
    error_set_errno(error, "replace %s", path);
    unlink(draft);
    return FALSE;
}

const Key *keyring_newest(const Keyring *ring)
{
    return &ring->keys[ring->count - 1];
}

void keyring_wipe(Keyring *ring)
{
    OPENSSL_cleanse(ring, sizeof *ring);
}
