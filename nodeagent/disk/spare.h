/* One empty disk that is attached and mounted before any runner asks for it. Mounting waits for the host's
 * disk, and is otherwise the longest step of a creation. */
#pragma once
#include "nodeagent/disk/disk.h"

typedef struct Spare Spare;

/* The spare is kept in `folder`, and has no disk at first. It borrows its arguments, and is never freed. */
Spare *spare_new(const char *folder, const char *blanks_dir, const Tracker *tracker);
/* Yields. Moves the spare disk into `folder`, which must be empty. Returns NULL if there is none of that
 * size. */
Disk *spare_take(Spare *spare, uint64_t size_bytes, const char *folder);
/* Yields. Makes a spare disk of the size that was last asked for, unless there is one already. */
gboolean spare_refill(Spare *spare, GError **error);
