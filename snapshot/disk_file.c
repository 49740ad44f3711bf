#include "snapshot/disk_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/object_pool.h"

#define ALIGNMENT_BYTES 4096

/* Buffers are pooled, because glibc does not reuse a freed aligned block for the next one, and its heap
 * would keep growing. */
static ObjectPool buffers;

DiskFileBuffer *disk_file_buffer(void)
{
    DiskFileBuffer *buffer = object_pool_take(&buffers);
    buffer = buffer ? buffer : aligned_alloc(ALIGNMENT_BYTES, RUN_CHUNKS * CHUNK_BYTES);
    g_assert(buffer);
    return buffer;
}

void disk_file_buffer_release(DiskFileBuffer *buffer)
{
    object_pool_put(&buffers, buffer);
}

static size_t next_member(const ChunkSet *set, size_t chunk)
{
    for (; set && chunk / PAGE_CHUNKS < set->page_count; chunk = (chunk | 63) + 1) {
        uint64_t rest = set->pages[chunk / PAGE_CHUNKS].words[chunk % PAGE_CHUNKS / 64] >> chunk % 64;
        if (rest)
            return chunk + __builtin_ctzll(rest);
    }
    return chunk;
}

/* This asks about one chunk at a time, because SEEK_HOLE would walk all the data that follows. */
ChunkSet *disk_file_find_data(int disk_file, const ChunkSet *only, uint64_t *size_bytes, GError **error)
{
    struct stat status;
    if (fstat(disk_file, &status) < 0) {
        error_set_errno(error, "examine the disk file");
        return NULL;
    }
    *size_bytes = status.st_size;
    g_autofree ChunkSet *found = chunks_new(status.st_size);
    for (size_t chunk = 0;;) {
        chunk = next_member(only, chunk);
        off_t data = lseek(disk_file, (off_t)(chunk * CHUNK_BYTES), SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            return g_steal_pointer(&found);
        if (data < 0) {
            error_set_errno(error, "search the disk file");
            return NULL;
        }
        if (data / CHUNK_BYTES == chunk)
            page_set_put(&found->pages[chunk / PAGE_CHUNKS], chunk % PAGE_CHUNKS, TRUE);
        chunk = MAX(data / CHUNK_BYTES, chunk + 1);
    }
}

gboolean disk_file_scan_page(int disk_file, uint32_t page, const PageSet *chunks, ChunkFunc func, void *arg,
                             GError **error)
{
    g_autoptr(DiskFileBuffer) buffer = disk_file_buffer();
    for (uint32_t first = 0, count; first < PAGE_CHUNKS; first += MAX(count, 1)) {
        for (count = 0;
             count < RUN_CHUNKS && first + count < PAGE_CHUNKS && page_set_has(chunks, first + count);)
            count++;
        if (!fd_pread_all(disk_file, buffer, count * CHUNK_BYTES, disk_file_offset(page, first)))
            return fail_errno(error, "read the disk file");
        for (uint32_t i = 0; i < count; i++) {
            const uint8_t *data = buffer + i * CHUNK_BYTES;
            gboolean is_zero = !data[0] && memcmp(data, data + 1, CHUNK_BYTES - 1) == 0;
            if (!is_zero && !func(arg, first + i, data, error))
                return FALSE;
        }
    }
    return TRUE;
}

typedef struct {
    int to;
    uint32_t page;
} Copy;

static gboolean copy_chunk(void *arg, uint32_t chunk, const uint8_t *data, GError **error)
{
    const Copy *copy = arg;
    return fd_pwrite_all(copy->to, data, CHUNK_BYTES, disk_file_offset(copy->page, chunk)) ||
           fail_errno(error, "copy a part of the disk file");
}

gboolean disk_file_copy(int from, int to, const ChunkSet *chunks, GError **error)
{
    for (uint32_t page = 0; page < chunks->page_count; page++)
        if (!disk_file_scan_page(from, page, &chunks->pages[page], copy_chunk,
                                 &(Copy){ .to = to, .page = page }, error))
            return FALSE;
    return TRUE;
}
