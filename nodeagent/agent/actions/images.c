#include "nodeagent/agent/actions/images.h"

#include <fcntl.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/record_file.h"
#include "common/loop/feeder.h"
#include "common/rootfs/rootfs.h"
#include "common/store/layout.h"
#include "nodeagent/agent/space/eviction.h"
#include "nodeagent/host/image.h"
#include "nodeagent/host/pooled.h"
#include "proto/limits.h"

#define DRAFTS "drafts"
#define MANIFEST_FILE "manifest"
#define FETCHES_AT_ONCE 4
#define PARTS_AHEAD 4
#define BYTES_PER_ENTRY 4096

typedef struct {
    const Vault *vault;
    const char *objects; /* Their folder. */
    const Stored__ImageManifest *manifest;
    const char *draft, *path, *trust_dir;
    Feeder *unpacker;
    size_t next_part;
    gboolean has_failed;
    Cond advanced;
} Fetch;

gboolean images_clear_drafts(const Node *node, GError **error)
{
    g_autofree char *drafts = g_build_filename(node->host->images_dir, DRAFTS, NULL);
    return tree_remove(drafts, error);
}

static gboolean unpack(int input, void *arg, GError **error)
{
    const Fetch *fetch = arg;
    g_autofree char *top = g_build_filename(fetch->draft, IMAGE_ROOT, NULL);
    auto_fd root = folder_make(top, 0755, error) ? open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return root >= 0 ? rootfs_unpack(input, root, &(RootfsTally){ 0 }, error)
                     : !*error && fail_errno(error, "open %s", top);
}

static gboolean install(void *arg, GError **error)
{
    const Fetch *fetch = arg;
    g_autofree char *manifest = g_build_filename(fetch->draft, MANIFEST_FILE, NULL);
    return image_prepare_rootfs(fetch->draft, error) &&
           record_save_quickly(manifest, fetch->manifest, error) &&
           tree_install(fetch->draft, fetch->path, error);
}

/* Several parts are fetched at once, and each waits until those before it are unpacked. */
static gboolean fetch_part(void *arg, size_t index, GError **error)
{
    Fetch *fetch = arg;
    g_autofree char *name = g_strdup_printf("%s%zu", fetch->objects, index);
    g_autoptr(GBytes) part = object_get(fetch->vault, "image", name, IMAGE_PART_BYTES, error);
    while (part && fetch->next_part < index && !fetch->has_failed)
        cond_wait_through(&fetch->advanced);
    if (!part || (!fetch->has_failed && !feeder_write(fetch->unpacker, binary_from_bytes(part), error)))
        fetch->has_failed = TRUE;
    fetch->next_part++;
    cond_broadcast(&fetch->advanced);
    return !*error;
}

static gboolean download(Node *node, Fetch *fetch, Arena *arena, GError **error)
{
    static Semaphore fetches = { FETCHES_AT_ONCE };
    g_autoptr(Permit) permit = semaphore_take(&fetches);
    g_autoptr(GBytes) encoded =
        coro_check(error) ? object_get(fetch->vault, "image",
                                       arena_printf(arena, "%s" LAYOUT_MANIFEST, fetch->objects), MIB, error)
                          : NULL;
    fetch->manifest = encoded
                          ? record_decode(arena, &stored__image_manifest__descriptor,
                                          g_bytes_get_data(encoded, NULL), g_bytes_get_size(encoded), error)
                          : NULL;
    const Api__Image *image = fetch->manifest ? fetch->manifest->image : NULL;
    g_auto(Reservation) reservation = { .node = node };
    if (!image ||
        !reservation_make(&reservation, image->size_bytes + image->entries * BYTES_PER_ENTRY, error))
        return !*error && fail(error, ERR_DAMAGED, "its manifest is empty");
    log_info("fetching image %s", image->name);
    g_autoptr(Feeder) unpacker = fetch->unpacker = feeder_start(unpack, fetch, error);
    if (!unpacker || !parallel_for(fetch->manifest->parts, PARTS_AHEAD, fetch_part, fetch, error) ||
        !feeder_finish(unpacker, error))
        return FALSE;
    failpoint("image-unpacked");
    return loop_offload(install, fetch, error);
}

static gboolean update_trust(void *arg, GError **error)
{
    const Fetch *fetch = arg;
    return image_update_trust(fetch->path, fetch->trust_dir, error);
}

/* An image's folder has a lock for as long as anyone waits for it. */
static gboolean make_sure(Node *node, Fetch *fetch, Arena *arena, GError **error)
{
    static GHashTable *locks;
    locks = locks ? locks : g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (!g_hash_table_contains(locks, fetch->path))
        g_hash_table_insert(locks, g_strdup(fetch->path), g_new0(Lock, 1));
    Held *held = lock_take(g_hash_table_lookup(locks, fetch->path));
    cache_await_renames(&node->images);
    g_autoptr(GError) ignored = NULL;
    if (pooled_exists(fetch->path) || download(node, fetch, arena, error))
        loop_offload(update_trust, fetch, error);
    else
        loop_remove_tree(fetch->draft, &ignored);
    lock_release(held);
    if (!lock_is_held(held))
        g_hash_table_remove(locks, fetch->path);
    return !*error;
}

static gboolean is_hex(const char *text)
{
    return *text && !text[strspn(text, "0123456789abcdef")];
}

gboolean images_fetch(Node *node, const Vault *vault, Stored__Assignment *assignment, Arena *arena,
                      GError **error)
{
    const Stored__ImageRef *image = assignment->image;
    if (!is_hex(image->id) || !is_hex(image->digest))
        return fail(error, ERR_INVALID, "the name of the image is malformed");
    const char *path = arena_take(arena, image_path(node->host->images_dir, assignment));
    Fetch fetch = { .vault = vault,
                    .objects = arena_take(arena, layout_image(vault->tenant, image->id)),
                    .draft =
                        arena_printf(arena, "%s/" DRAFTS "%s", node->host->images_dir, strrchr(path, '/')),
                    .path = path,
                    .trust_dir = node->host->trust_dir };
    const Stored__ImageManifest *manifest =
        make_sure(node, &fetch, arena, error)
            ? pooled_record_load(arena, &stored__image_manifest__descriptor,
                                 arena_printf(arena, "%s/" MANIFEST_FILE, path), error)
            : NULL;
    if (!manifest)
        return fail_in(error, "fetch image %s: ", image->name);
    assignment->image_settings = manifest->image->settings;
    return TRUE;
}
