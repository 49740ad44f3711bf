#include "common/base/arena.h"

#include <stddef.h>
#include <string.h>

typedef struct Block {
    struct Block *next;
    size_t size;
    max_align_t data[];
} Block;

struct Arena {
    Block *blocks;
};

Arena *arena_new(void)
{
    return g_new0(Arena, 1);
}

void arena_free(Arena *arena)
{
    while (arena && arena->blocks) {
        Block *block = arena->blocks;
        arena->blocks = block->next;
        g_free(block);
    }
    g_free(arena);
}

void *arena_alloc(Arena *arena, size_t size)
{
    Block *block = g_malloc0(sizeof(Block) + size);
    block->next = arena->blocks;
    block->size = size;
    arena->blocks = block;
    return block->data;
}

void *arena_copy(Arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_strdup(Arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text) + 1);
}

char *arena_take(Arena *arena, char *text)
{
    g_autofree char *taken = text;
    return arena_strdup(arena, taken);
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    return arena_strdup(arena, text);
}

size_t arena_block_size(const void *block)
{
    return ((const Block *)((const char *)block - offsetof(Block, data)))->size;
}
