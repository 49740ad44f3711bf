/* One empty disk that is attached and mounted before any runner asks for it. Mounting waits for the host's
 * disk, and is otherwise the longest step of a creation. */
#pragma once
#include "nodeagent/host/sandbox.h"

typedef struct Spare Spare;

/* It lives as long as the process, and is empty at first. */
Spare *spare_new(const Host *host);
/* If there is one of that size, it becomes `folder`, which must be empty. Otherwise NULL. Yields. */
Volume *spare_take(Spare *spare, uint64_t size_bytes, const char *folder);
/* Yields. Makes one of the size that was last asked for, unless that is there. */
gboolean spare_refill(Spare *spare, GError **error);
