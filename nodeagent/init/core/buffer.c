#include "nodeagent/init/core/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"

char *buffer_front(const Buffer *buffer)
{
    return buffer->data ? buffer->data + buffer->start : NULL;
}

void buffer_append(Buffer *buffer, const void *data, size_t size)
{
    if (!size)
        return;
    if (!buffer->data || buffer->start + buffer->size + size > buffer->capacity) {
        if (buffer->data)
            memmove(buffer->data, buffer->data + buffer->start, buffer->size);
        buffer->start = 0;
        buffer->capacity = 2 * buffer->size + size;
        buffer->data = must_have(realloc(buffer->data, buffer->capacity));
    }
    memcpy(buffer->data + buffer->start + buffer->size, data, size);
    buffer->size += size;
}

void buffer_drop(Buffer *buffer, size_t size)
{
    buffer->start += size;
    buffer->size -= size;
    if (!buffer->size)
        buffer_clear(buffer);
}

void buffer_clear(Buffer *buffer)
{
    free(buffer->data);
    *buffer = (Buffer){ 0 };
}

bool buffer_fill(Buffer *buffer, int *fd, size_t limit)
{
    static char chunk[CHUNK_BYTES];
    if (*fd < 0 || !limit)
        return false;
    ssize_t count = read(*fd, chunk, MIN(limit, sizeof chunk));
    if (count < 0 && errno == EAGAIN)
        return false;
    if (count > 0)
        buffer_append(buffer, chunk, count);
    else
        events_close(fd);
    return true;
}

bool buffer_flush(Buffer *buffer, int fd)
{
    if (!buffer->size)
        return false;
    ssize_t count = fd < 0 ? -1 : write(fd, buffer_front(buffer), buffer->size);
    if (count < 0 && fd >= 0 && errno == EAGAIN)
        return false;
    buffer_drop(buffer, count < 0 ? buffer->size : (size_t)count);
    return true;
}
