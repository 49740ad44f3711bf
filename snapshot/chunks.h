/* A disk is divided into chunks, and chunks are grouped into pages. */
#pragma once
#include "common/base/message.h"

#define CHUNK_BYTES ((size_t)64 * 1024)
#define PAGE_CHUNKS 256
#define PAGE_SPAN_BYTES (CHUNK_BYTES * PAGE_CHUNKS)
#define PAGE_WORDS (PAGE_CHUNKS / 64)

static inline size_t pages_in(uint64_t size_bytes)
{
    return (size_bytes + PAGE_SPAN_BYTES - 1) / PAGE_SPAN_BYTES;
}

/* A set of the chunks of one page. */
typedef struct {
    uint64_t words[PAGE_WORDS];
} PageSet;

static inline gboolean page_set_has(const PageSet *set, uint32_t chunk)
{
    return (set->words[chunk / 64] >> chunk % 64 & 1) != 0;
}

static inline void page_set_put(PageSet *set, uint32_t chunk, gboolean member)
{
    uint64_t bit = 1ULL << chunk % 64;
    set->words[chunk / 64] = member ? set->words[chunk / 64] | bit : set->words[chunk / 64] & ~bit;
}

size_t page_set_count(const PageSet *set);

/* A set of the chunks of a disk, in which chunk N is bit N. Free it with g_free(). Functions that only
 * read a set take NULL to mean all chunks. */
typedef struct {
    size_t page_count;
    PageSet pages[];
} ChunkSet;

ChunkSet *chunks_new(uint64_t disk_bytes);
PageSet chunks_of_page(const ChunkSet *set, uint32_t page);
/* Returns the set's bitmap, without copying it. */
Binary chunks_bits(const ChunkSet *set);
/* Adds the chunks of a bitmap that has the layout of chunks_bits(). */
void chunks_add(ChunkSet *set, Binary bits);
size_t chunks_count(const ChunkSet *set);
