/* Sockets that do not block, for coroutines. */
#pragma once
#include <sys/socket.h>

#include "common/base/message.h"

/* Listens on a Unix socket, which replaces any file of that name. Returns -1 after an error. */
int socket_listen(const char *folder, const char *name, int type, GError **error);
/* Connects to a Unix socket. Returns -1 and sets errno on failure. */
int socket_connect(const char *folder, const char *name, int type);

/* Yields until data has arrived. Returns zero at the end of the stream, and -1 after an error. */
ssize_t socket_read(int fd, void *data, size_t size, GError **error);
/* Yields until all of the data is written. */
gboolean socket_write(int fd, Binary data, GError **error);
