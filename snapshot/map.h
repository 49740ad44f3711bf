/* Reading a snapshot's two-level map: the root lists pages, and a page lists chunks. Calls that take an error
 * yield, and check that all they return is within bounds. */
#pragma once
#include "common/loop/sync.h"
#include "snapshot/snapshot.h"

#define PAGE_LIMIT_BYTES ((size_t)256 * 1024)

Stored__DiskMap *map_load(const Vault *vault, const Stored__SnapshotRef *snapshot, Arena *arena,
                          GError **error);
/* NULL if the map, which may be NULL, has no such page. */
const Stored__MapPage *map_find(const Stored__DiskMap *map, uint32_t index);
/* A page that the map leaves out is empty. */
Stored__FrameTable *map_load_page(const Vault *vault, const Stored__DiskMap *map, uint32_t index,
                                  Arena *arena, GError **error);

/* NULL if the table has no frame at that index. */
const Stored__FrameRef *table_find(const Stored__FrameTable *table, uint32_t index);
/* Each may be NULL, for zeros. */
gboolean frames_match(const Stored__FrameRef *a, const Stored__FrameRef *b);

/* Frames that have come from one pack in one request, in the pack's order. */
typedef struct {
    const char *pack;
    const Stored__FrameRef *const *frames;
    size_t count;
    Binary bytes;
} Run;

Binary run_frame(const Run *run, size_t index);
/* Safe from any thread. The result is CHUNK_BYTES long. */
GBytes *run_open_chunk(const Run *run, size_t index, const Key *key, GError **error);

/* Fetches the wanted frames of a page, in few requests of at most 2 MiB. `func` may yield. */
typedef gboolean (*RunFunc)(void *arg, const Run *run, GError **error);
gboolean table_fetch(const Vault *vault, const Stored__FrameTable *table, const PageSet *wanted, RunFunc func,
                     void *arg, GError **error);

/* parallel_for() for the pages of a snapshot. Those that are read, in the whole process, take turns. */
gboolean pages_read_each(size_t count, ParallelFunc func, void *arg, GError **error);
/* The same for pages that are written, each of which may hold its span and a pack in memory. */
gboolean pages_write_each(size_t count, ParallelFunc func, void *arg, GError **error);
