#include "snapshot/chunks.h"

size_t page_set_count(const PageSet *set)
{
    size_t count = 0;
    for (size_t i = 0; i < PAGE_WORDS; i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

ChunkSet *chunks_new(uint64_t disk_bytes)
{
    ChunkSet *set = g_malloc0(sizeof *set + pages_in(disk_bytes) * sizeof(PageSet));
    set->page_count = pages_in(disk_bytes);
    return set;
}

PageSet chunks_of_page(const ChunkSet *set, uint32_t page)
{
    PageSet all;
    memset(&all, 0xff, sizeof all);
    return set && page < set->page_count ? set->pages[page] : all;
}

Binary chunks_bits(const ChunkSet *set)
{
    return (Binary){ set->page_count * sizeof(PageSet), (uint8_t *)set->pages };
}

void chunks_add(ChunkSet *set, Binary bits)
{
    Binary own = chunks_bits(set);
    for (size_t i = 0; i < MIN(own.len, bits.len); i++)
        own.data[i] |= bits.data[i];
}

size_t chunks_count(const ChunkSet *set)
{
    size_t count = 0;
    for (size_t i = 0; i < set->page_count; i++)
        count += page_set_count(&set->pages[i]);
    return count;
}
