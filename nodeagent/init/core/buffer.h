/* A queue of bytes. Nothing here blocks. A zeroed one is empty. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define CHUNK_BYTES ((size_t)64 * 1024)

typedef struct {
    char *data;
    size_t start, size, capacity;
} Buffer;

char *buffer_front(const Buffer *buffer);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_drop(Buffer *buffer, size_t size);
void buffer_clear(Buffer *buffer);

/* Each returns whether anything happened. At the end of the input, the first closes *fd. */
bool buffer_fill(Buffer *buffer, int *fd, size_t limit);
/* What can never be written is dropped. */
bool buffer_flush(Buffer *buffer, int fd);
