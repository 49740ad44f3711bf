/* Memory with one lifetime. Messages live in arenas, so their fields can be assigned without regard to who
 * owns them. An arena belongs to one thread at a time. */
#pragma once
#include <glib.h>

typedef struct Arena Arena;

Arena *arena_new(void);
void arena_free(Arena *arena);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Arena, arena_free)

/* Returns zeroed memory. */
void *arena_alloc(Arena *arena, size_t size);
#define arena_array(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))
void *arena_copy(Arena *arena, const void *data, size_t size);
char *arena_strdup(Arena *arena, const char *text);
/* Copies the text into the arena, and frees the original. */
char *arena_take(Arena *arena, char *text);
char *arena_printf(Arena *arena, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The size that a block was allocated with. */
size_t arena_block_size(const void *block);
