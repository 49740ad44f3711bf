#include "scheduler/storage/intake.h"

#include <openssl/evp.h>

#include "common/base/text.h"
#include "common/loop/feeder.h"
#include "common/rootfs/rootfs.h"
#include "common/store/layout.h"
#include "proto/limits.h"
#include "scheduler/state/demand.h"
#include "scheduler/state/imports.h"
#include "scheduler/state/stamps.h"

/* With the headers of as many entries as there may be. */
#define LIMIT_ARCHIVE_BYTES (LIMIT_IMAGE_BYTES + 4 * GIB)

/* One part is stored while the next is received. */
typedef struct {
    const Import *import;
    EVP_MD_CTX *hash;
    GByteArray *filling, *storing;
    Coro *storer;
    uint32_t count;
    GError *error;
} Parts;

static void parts_clear(Parts *parts)
{
    g_clear_pointer(&parts->storer, coro_stop);
    g_byte_array_unref(parts->filling);
    g_byte_array_unref(parts->storing);
    g_clear_error(&parts->error);
    EVP_MD_CTX_free(parts->hash);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parts, parts_clear)

static gboolean hash_part(void *arg, GError **error)
{
    const Parts *parts = arg;
    return EVP_DigestUpdate(parts->hash, parts->storing->data, parts->storing->len);
}

static void store_part(void *arg)
{
    Parts *parts = arg;
    g_autofree char *name = g_strdup_printf("%s%u", parts->import->folder, parts->count++);
    loop_offload(hash_part, parts, NULL);
    Binary data = { parts->storing->len, parts->storing->data };
    if (store_check_room(parts->import->vault->store, data.len, &parts->error))
        object_put(parts->import->vault, "image", name, data, &parts->error);
}

static gboolean await_stored(Parts *parts, GError **error)
{
    g_clear_pointer(&parts->storer, coro_join);
    return !parts->error || fail_with(error, parts->error);
}

static gboolean flush(Parts *parts, GError **error)
{
    if (!await_stored(parts, error))
        return FALSE;
    GByteArray *full = parts->filling;
    parts->filling = g_byte_array_set_size(parts->storing, 0);
    parts->storing = full;
    parts->storer = coro_start(store_part, parts);
    return TRUE;
}

static gboolean add_data(Parts *parts, Binary data, GError **error)
{
    for (size_t done = 0, size; done < data.len; done += size) {
        if (parts->filling->len == IMAGE_PART_BYTES && !flush(parts, error))
            return FALSE;
        size = MIN(data.len - done, IMAGE_PART_BYTES - parts->filling->len);
        g_byte_array_append(parts->filling, data.data + done, size);
    }
    return TRUE;
}

static gboolean check_archive(int input, void *tally, GError **error)
{
    return rootfs_unpack(input, -1, tally, error);
}

static gboolean take_archive(Parts *parts, Api__Image *image, IntakeFunc next, void *arg, GError **error)
{
    RootfsTally tally = { 0 };
    g_autoptr(Feeder) checker = feeder_start(check_archive, &tally, error);
    Binary data;
    for (gboolean is_last = FALSE; !is_last;) {
        if (!checker || !next(arg, &data, &is_last, error) || !feeder_write(checker, data, error) ||
            !add_data(parts, data, error))
            return FALSE;
        if ((image->size_bytes += data.len) > LIMIT_ARCHIVE_BYTES)
            return fail(error, ERR_INVALID, "the archive is past the limit of %llu GiB",
                        LIMIT_ARCHIVE_BYTES / GIB);
    }
    gboolean ok = feeder_finish(checker, error) && flush(parts, error) && await_stored(parts, error);
    image->entries = tally.entries;
    return ok;
}

static gboolean publish(const Import *import, const char *tenant, Api__Image *image, uint32_t part_count,
                        Arena *arena, GError **error)
{
    Stored__ImageManifest manifest = STORED__IMAGE_MANIFEST__INIT;
    Stored__Image record = STORED__IMAGE__INIT;
    manifest.version = record.version = FORMAT_VERSION;
    manifest.image = record.image = image;
    manifest.parts = part_count;
    record.tenant = (char *)tenant;
    record.id = import->id;
    g_autoptr(GBytes) encoded = message_encode(&manifest);
    g_autoptr(Txn) txn = txn_new();
    import_end(import, txn);
    if (object_put(import->vault, "image", arena_printf(arena, "%s" LAYOUT_MANIFEST, import->folder),
                   binary_from_bytes(encoded), error) &&
        stamp_write(import->region, txn, key_named(arena, KEYS_IMAGES, tenant, image->name), &record,
                    error) &&
        txn_commit(txn, import->region->etcd, error))
        return TRUE;
    if (error_is(*error, ERR_ABORTED))
        error_recode(error, ERR_UNAVAILABLE);
    return FALSE;
}

gboolean intake_image(Region *region, const char *tenant, Api__Image *image, IntakeFunc next, void *arg,
                      Arena *arena, GError **error)
{
    g_auto(TransferTurn) turn = { 0 };
    g_auto(Import) import = { 0 };
    g_autoptr(Txn) txn = txn_new();
    if (!transfer_turn_take(&turn, region, tenant, TRANSFER_IMPORT, error) ||
        !import_begin(&import, region, tenant, NULL, txn, arena, error))
        return FALSE;
    g_auto(Parts) parts = { &import, EVP_MD_CTX_new(), g_byte_array_new(), g_byte_array_new() };
    g_autoptr(GBytes) settings = message_encode(image->settings);
    Digest digest = digest_of(g_bytes_get_data(settings, NULL), g_bytes_get_size(settings));
    EVP_DigestInit_ex(parts.hash, EVP_sha256(), NULL);
    EVP_DigestUpdate(parts.hash, digest.bytes, sizeof digest.bytes);
    if (!take_archive(&parts, image, next, arg, error))
        return FALSE;
    EVP_DigestFinal_ex(parts.hash, digest.bytes, NULL);
    image->digest = arena_take(arena, hex_encode(digest.bytes, sizeof digest.bytes));
    image->create_time_us = g_get_real_time();
    return publish(&import, tenant, image, parts.count, arena, error);
}
