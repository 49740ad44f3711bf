/* Stream sockets that do not block, for coroutines. Both calls yield. */
#pragma once
#include "common/base/message.h"

/* Zero at the end of the stream, and -1 after an error. */
ssize_t socket_read(int fd, void *data, size_t size, GError **error);
gboolean socket_write(int fd, Binary data, GError **error);
