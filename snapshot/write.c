#include <sys/stat.h>

#include "common/loop/sync.h"
#include "snapshot/image.h"

#define PACK_BYTES ((size_t)16 * 1024 * 1024)
#define NAME_RANDOM_BYTES 12

/* Where a frame is. */
typedef struct {
    const char *pack;
    Stored__FrameRef frame;
} Place;

typedef struct {
    const Vault *vault;
    int image;
    const char *prefix;
    Arena *arena;
    const Stored__DiskMap *parent; /* Or NULL. */
    GArray *pages;                 /* Those with data. */
    Place *places;                 /* One for each; with no pack if it is all zeros after all. */
    GByteArray *pack;              /* The one being filled, or NULL. */
    const char *pack_name;
    uint64_t stored_bytes;
} Writer;

typedef struct {
    Writer *writer;
    uint32_t index;
    const Stored__FrameTable *before;
    size_t count, changed;
    struct {
        uint32_t index;
        Digest digest;
        GBytes *sealed; /* NULL if the parent has it. */
    } chunks[PAGE_CHUNKS];
} Page;

static char *new_name(Writer *writer, const char *kind)
{
    g_autofree char *random = random_hex(NAME_RANDOM_BYTES);
    return arena_printf(writer->arena, "%s%s.%s", writer->prefix, random, kind);
}

static Place add_frame(Writer *writer, uint32_t index, Binary sha256, GBytes *sealed)
{
    if (!writer->pack) {
        writer->pack = object_begin(writer->vault, "pack");
        writer->pack_name = new_name(writer, "pack");
    }
    Place place = { writer->pack_name, STORED__FRAME_REF__INIT };
    place.frame.index = index;
    place.frame.offset = writer->pack->len;
    place.frame.length = g_bytes_get_size(sealed);
    place.frame.sha256 = sha256;
    g_byte_array_append(writer->pack, g_bytes_get_data(sealed, NULL), place.frame.length);
    return place;
}

/* Other pages go on, into a new pack, while this one is uploaded. */
static gboolean flush_pack(Writer *writer, size_t least_bytes, GError **error)
{
    if (!writer->pack || writer->pack->len < least_bytes)
        return TRUE;
    g_autoptr(GByteArray) pack = g_steal_pointer(&writer->pack);
    writer->stored_bytes += pack->len;
    return store_put(writer->vault->store, writer->pack_name, (Binary){ pack->len, pack->data }, error);
}

static gboolean seal_chunk(void *arg, uint32_t index, const uint8_t *data, GError **error)
{
    Page *page = arg;
    typeof(page->chunks[0]) *chunk = &page->chunks[page->count++];
    chunk->index = index;
    chunk->digest = digest_of(data, CHUNK_BYTES);
    const Stored__FrameRef *old = table_find(page->before, index);
    if (!old || !digest_equals(&chunk->digest, old->sha256)) {
        chunk->sealed = frame_seal(&page->writer->vault->key, (Binary){ SHA256_BYTES, chunk->digest.bytes },
                                   (Binary){ CHUNK_BYTES, (uint8_t *)data });
        page->changed++;
    }
    return TRUE;
}

static gboolean seal_chunks(void *arg, GError **error)
{
    Page *page = arg;
    return image_scan_page(page->writer->image, page->index, seal_chunk, page, error);
}

static Place add_page(Page *page, Arena *arena)
{
    Writer *writer = page->writer;
    Stored__FrameTable table = STORED__FRAME_TABLE__INIT;
    for (size_t i = 0; i < page->count; i++) {
        typeof(page->chunks[0]) *chunk = &page->chunks[i];
        if (chunk->sealed) {
            Place place =
                add_frame(writer, chunk->index, (Binary){ SHA256_BYTES, chunk->digest.bytes }, chunk->sealed);
            table_add(&table, arena, place.pack, &place.frame);
        } else {
            const Stored__FrameRef *old = table_find(page->before, chunk->index);
            table_add(&table, arena, page->before->packs[old->pack], old);
        }
    }
    g_autoptr(GBytes) encoded = message_encode(&table);
    Binary content = binary_from_bytes(encoded);
    Digest digest = digest_of(content.data, content.len);
    Binary sha256 = { SHA256_BYTES, arena_copy(writer->arena, digest.bytes, SHA256_BYTES) };
    g_autoptr(GBytes) sealed = frame_seal(&writer->vault->key, sha256, content);
    return add_frame(writer, page->index, sha256, sealed);
}

/* The image has all of the data, so a damaged parent only means that less is shared with it. */
static gboolean forgive_damage(const GError *cause, GError **error)
{
    return !cause || error_is(cause, ERR_DAMAGED) || fail_with(error, cause);
}

static gboolean write_page(void *arg, size_t slot, GError **error)
{
    static const Stored__FrameTable nothing = STORED__FRAME_TABLE__INIT;
    Writer *writer = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    Page *page = arena_alloc(arena, sizeof *page);
    page->writer = writer;
    page->index = g_array_index(writer->pages, uint32_t, slot);
    if (writer->parent)
        page->before = map_load_page(writer->vault, writer->parent, page->index, arena, &cause);
    if (!page->before)
        page->before = &nothing;

    gboolean ok = forgive_damage(cause, error) && loop_offload(seal_chunks, page, error);
    if (ok && page->count && !page->changed && page->count == page->before->n_frames) {
        const Stored__FrameRef *old = table_find(writer->parent->pages, page->index);
        writer->places[slot] = (Place){ writer->parent->pages->packs[old->pack], *old };
    } else if (ok && page->count) {
        writer->places[slot] = add_page(page, arena);
    }
    for (size_t i = 0; i < page->count; i++)
        g_bytes_unref(page->chunks[i].sealed);
    return ok && flush_pack(writer, PACK_BYTES, error);
}

static gboolean list_pages(void *arg, GError **error)
{
    const Writer *writer = arg;
    return image_list_pages(writer->image, writer->pages, error);
}

static gboolean write_pages(Writer *writer, GError **error)
{
    if (!loop_offload(list_pages, writer, error))
        return FALSE;
    writer->places = arena_array(writer->arena, Place, writer->pages->len);
    gboolean ok = parallel_for(writer->pages->len, PARALLEL_PAGES, write_page, writer, error) &&
                  flush_pack(writer, 0, error);
    g_clear_pointer(&writer->pack, g_byte_array_unref);
    return ok;
}

static Stored__SnapshotRef *write_map(Writer *writer, uint64_t size_bytes, Arena *arena, GError **error)
{
    Stored__FrameTable pages = STORED__FRAME_TABLE__INIT;
    for (guint i = 0; i < writer->pages->len; i++)
        if (writer->places[i].pack)
            table_add(&pages, writer->arena, writer->places[i].pack, &writer->places[i].frame);
    Stored__DiskMap map = STORED__DISK_MAP__INIT;
    map.size_bytes = size_bytes;
    map.chunk_bytes = CHUNK_BYTES;
    map.chunks_per_page = PAGE_CHUNKS;
    map.pages = &pages;

    g_autoptr(GBytes) encoded = message_encode(&map);
    Binary content = binary_from_bytes(encoded);
    Digest digest = digest_of(content.data, content.len);
    Stored__SnapshotRef snapshot = STORED__SNAPSHOT_REF__INIT;
    snapshot.map = new_name(writer, "map");
    snapshot.map_sha256 = (Binary){ SHA256_BYTES, digest.bytes };
    snapshot.stored_bytes = writer->stored_bytes;
    return object_put(writer->vault, "map", snapshot.map, content, error) ? message_clone(arena, &snapshot)
                                                                          : NULL;
}

Stored__SnapshotRef *snapshot_write(const Vault *vault, int image, const Stored__SnapshotRef *parent,
                                    const char *prefix, Arena *arena, GError **error)
{
    struct stat status;
    if (fstat(image, &status) < 0) {
        error_set_errno(error, "examine the disk image");
        return NULL;
    }
    g_assert(status.st_size % CHUNK_BYTES == 0);
    g_autoptr(Arena) scratch = arena_new();
    g_autoptr(GArray) pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_autoptr(GError) cause = NULL;
    Writer writer = { vault, image, prefix, scratch, parent ? map_load(vault, parent, scratch, &cause) : NULL,
                      pages };
    if (!forgive_damage(cause, error) || !write_pages(&writer, error))
        return NULL;
    return write_map(&writer, status.st_size, arena, error);
}
