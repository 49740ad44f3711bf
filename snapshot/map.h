/* Reads a snapshot's two-level map: the root lists pages, and a page lists chunks. Every call that takes a
 * GError yields, and checks that the indexes and sizes in its result are within bounds. */
#pragma once
#include "common/loop/sync.h"
#include "snapshot/snapshot.h"

#define PAGE_LIMIT_BYTES ((size_t)256 * 1024)

Stored__DiskMap *map_load(const Vault *vault, const Stored__SnapshotRef *snapshot, Arena *arena,
                          GError **error);
/* Returns NULL if the map has no such page, or is NULL itself. */
const Stored__MapPage *map_find(const Stored__DiskMap *map, uint32_t index);
/* Returns the table of a page's chunks. The table is empty for a page that the map does not list. */
Stored__FrameTable *map_load_page(const Vault *vault, const Stored__DiskMap *map, uint32_t index,
                                  Arena *arena, GError **error);

/* NULL if the table has no frame at that index. */
const Stored__FrameRef *table_find(const Stored__FrameTable *table, uint32_t index);
/* Returns whether two frames have the same content. NULL stands for a chunk of zeros. */
gboolean frames_match(const Stored__FrameRef *a, const Stored__FrameRef *b);

/* A run is a series of frames that were fetched from one pack in one request, in the pack's order. */
typedef struct {
    const char *pack;
    const Stored__FrameRef *const *frames;
    size_t count;
    Binary bytes;
} Run;

Binary run_frame(const Run *run, size_t index);
/* Decrypts and decompresses one frame of a run, to CHUNK_BYTES. Safe from any thread. */
GBytes *run_open_chunk(const Run *run, size_t index, const Key *key, GError **error);

/* Fetches the wanted frames of a page, in few requests of at most 2 MiB. `func` may yield. */
typedef gboolean (*RunFunc)(void *arg, const Run *run, GError **error);
gboolean table_fetch(const Vault *vault, const Stored__FrameTable *table, const PageSet *wanted, RunFunc func,
                     void *arg, GError **error);

/* Like parallel_for(), for reading the pages of a snapshot. The number of pages being read is limited for
 * the whole process. */
gboolean pages_read_each(size_t count, ParallelFunc func, void *arg, GError **error);
/* Like pages_read_each(), with a lower limit, because each page being written may hold all its chunks and
 * a pack in memory. */
gboolean pages_write_each(size_t count, ParallelFunc func, void *arg, GError **error);
