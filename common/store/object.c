#include "common/store/object.h"

#include <zstd.h>

#include "common/base/object_pool.h"
#include "common/loop/loop.h"
#include "torpor/stored/v1/objects.pb-c.h"

#define MAGIC "TORPOR"
#define MAGIC_BYTES 6
#define PREFIX_BYTES (MAGIC_BYTES + 2)
#define HEADER_LIMIT_BYTES 1024
#define COMPRESSION_LEVEL 3

GBytes *frame_seal(const Key *key, Binary context, Binary content)
{
    static ObjectPool compressors;
    ZSTD_CCtx *compressor = object_pool_take(&compressors);
    compressor = compressor ? compressor : ZSTD_createCCtx();
    size_t room = ZSTD_compressBound(content.len);
    g_autofree uint8_t *compressed = g_malloc(room);
    size_t size =
        ZSTD_compressCCtx(compressor, compressed, room, content.data, content.len, COMPRESSION_LEVEL);
    object_pool_put(&compressors, compressor);
    if (ZSTD_isError(size))
        g_error("zstd: %s", ZSTD_getErrorName(size));
    return key_seal(key, context, (Binary){ size, compressed });
}

static gboolean decompress(Binary compressed, uint8_t *content, size_t size)
{
    static ObjectPool decompressors;
    ZSTD_DCtx *decompressor = object_pool_take(&decompressors);
    decompressor = decompressor ? decompressor : ZSTD_createDCtx();
    size_t result = ZSTD_decompressDCtx(decompressor, content, size, compressed.data, compressed.len);
    object_pool_put(&decompressors, decompressor);
    return result == size;
}

GBytes *frame_open(const Key *key, Binary context, Binary frame, size_t limit_bytes, GError **error)
{
    g_autoptr(GBytes) opened = key_open(key, context, frame, error);
    if (!opened)
        return NULL;
    Binary compressed = binary_from_bytes(opened);
    unsigned long long size = ZSTD_getFrameContentSize(compressed.data, compressed.len);
    g_autofree uint8_t *content = size <= limit_bytes ? g_malloc(size + 1) : NULL;
    if (!content || !decompress(compressed, content, size)) {
        error_set(error, ERR_DAMAGED, "damaged: it does not decompress to at most %zu bytes", limit_bytes);
        return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&content), size);
}

GByteArray *object_begin(const Vault *vault, const char *kind)
{
    Stored__ObjectHeader header = STORED__OBJECT_HEADER__INIT;
    header.version = FORMAT_VERSION;
    header.tenant = (char *)vault->tenant;
    header.kind = (char *)kind;
    header.key_id = (char *)vault->key.id;
    g_autoptr(GBytes) encoded = message_encode(&header);
    size_t size = g_bytes_get_size(encoded);

    GByteArray *object = g_byte_array_new();
    g_byte_array_append(object, (const guint8 *)MAGIC, MAGIC_BYTES);
    g_byte_array_append(object, (const guint8[]){ size >> 8, size & 0xff }, 2);
    return g_byte_array_append(object, g_bytes_get_data(encoded, NULL), size);
}

typedef struct {
    const Vault *vault;
    const char *kind, *name;
    Binary input;
    size_t limit_bytes;
    GBytes *output;
} Job;

static gboolean encode(void *arg, GError **error)
{
    Job *job = arg;
    GByteArray *object = object_begin(job->vault, job->kind);
    g_autoptr(GBytes) frame = frame_seal(&job->vault->key, binary_from_string(job->name), job->input);
    g_byte_array_append(object, g_bytes_get_data(frame, NULL), g_bytes_get_size(frame));
    job->output = g_byte_array_free_to_bytes(object);
    return TRUE;
}

/* Sets *start to where the frames begin. */
static const Stored__ObjectHeader *read_header(Binary object, size_t *start, Arena *arena, GError **error)
{
    if (object.len < PREFIX_BYTES || memcmp(object.data, MAGIC, MAGIC_BYTES) != 0) {
        error_set(error, ERR_DAMAGED, "damaged: it is not an object of Torpor's");
        return NULL;
    }
    size_t header_bytes = object.data[MAGIC_BYTES] << 8 | object.data[MAGIC_BYTES + 1];
    *start = PREFIX_BYTES + header_bytes;
    if (*start <= object.len)
        return record_decode(arena, &stored__object_header__descriptor, object.data + PREFIX_BYTES,
                             header_bytes, error);
    error_set(error, ERR_DAMAGED, "damaged: it ends inside its header");
    return NULL;
}

gboolean object_check_key(const Vault *vault, const StoreItem *item, GError **error)
{
    size_t length = CLAMP(item->size_bytes, 1, HEADER_LIMIT_BYTES);
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GBytes) start = store_get_range(vault->store, item->key, 0, length, error);
    const Stored__ObjectHeader *header =
        start ? read_header(binary_from_bytes(start), &length, arena, error) : NULL;
    return header && (g_str_equal(header->key_id, vault->key.id) ||
                      fail(error, ERR_PRECONDITION,
                           "%s is another cluster's; give each cluster a store of its own", item->key));
}

static gboolean decode(void *arg, GError **error)
{
    Job *job = arg;
    size_t start = 0;
    g_autoptr(Arena) arena = arena_new();
    const Stored__ObjectHeader *header = read_header(job->input, &start, arena, error);
    if (!header)
        return FALSE;
    if (!g_str_equal(header->kind, job->kind) || !g_str_equal(header->tenant, job->vault->tenant) ||
        !g_str_equal(header->key_id, job->vault->key.id))
        return fail(error, ERR_DAMAGED, "damaged: its header names another kind, tenant or key");
    job->output =
        frame_open(&job->vault->key, binary_from_string(job->name),
                   (Binary){ job->input.len - start, job->input.data + start }, job->limit_bytes, error);
    return job->output != NULL;
}

size_t object_put(const Vault *vault, const char *kind, const char *name, Binary content, GError **error)
{
    Job job = { .vault = vault, .kind = kind, .name = name, .input = content };
    if (!loop_offload(encode, &job, error))
        return 0;
    g_autoptr(GBytes) object = job.output;
    return store_put(vault->store, name, binary_from_bytes(object), error) ? g_bytes_get_size(object) : 0;
}

GBytes *object_get(const Vault *vault, const char *kind, const char *name, size_t limit_bytes, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) object =
        store_get(vault->store, name, ZSTD_compressBound(limit_bytes) + HEADER_LIMIT_BYTES, &cause);
    if (!object) {
        if (error_is(cause, ERR_NOT_FOUND))
            error_recode(&cause, ERR_DAMAGED);
        g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }
    Job job = { .vault = vault,
                .kind = kind,
                .name = name,
                .input = binary_from_bytes(object),
                .limit_bytes = limit_bytes };
    if (!loop_offload(decode, &job, error))
        g_prefix_error(error, "read %s: ", name);
    return job.output;
}
