/* Reads and writes the sparse file that holds a disk, chunk by chunk. The file may be open for direct I/O.
 * Every call blocks. */
#pragma once
#include <sys/types.h>

#include "snapshot/chunks.h"

/* The most chunks that are read or written at once. */
#define RUN_CHUNKS 16

static inline off_t disk_file_offset(uint32_t page, uint32_t chunk)
{
    return (off_t)(page * PAGE_SPAN_BYTES + chunk * CHUNK_BYTES);
}

/* A buffer for RUN_CHUNKS chunks, aligned for direct I/O. */
typedef uint8_t DiskFileBuffer;
DiskFileBuffer *disk_file_buffer(void);
void disk_file_buffer_release(DiskFileBuffer *buffer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DiskFileBuffer, disk_file_buffer_release)

/* Returns the chunks in `only` that are not holes, and sets *size_bytes to the size of the file. */
ChunkSet *disk_file_find_data(int disk_file, const ChunkSet *only, uint64_t *size_bytes, GError **error);

/* `data` is CHUNK_BYTES long, and is valid only during the call. */
typedef gboolean (*ChunkFunc)(void *arg, uint32_t chunk, const uint8_t *data, GError **error);
/* Calls `func` for each of these chunks of the page that is not all zeros. */
gboolean disk_file_scan_page(int disk_file, uint32_t page, const PageSet *chunks, ChunkFunc func, void *arg,
                             GError **error);

/* Copies the given chunks to the same offsets in another disk file. */
gboolean disk_file_copy(int from, int to, const ChunkSet *chunks, GError **error);
