/* A snapshot's two-level map: the root lists pages, and a page lists chunks. */
#pragma once
#include "snapshot/snapshot.h"

#define CHUNK_BYTES ((size_t)64 * 1024)
#define PAGE_CHUNKS 256
#define PAGE_SPAN_BYTES (CHUNK_BYTES * PAGE_CHUNKS)
#define PAGE_LIMIT_BYTES ((size_t)256 * 1024)
/* Pages in progress at a time. Each holds up to its span in memory. */
#define PARALLEL_PAGES 4

/* Both yield, and check that all they return is within bounds. A page that the map leaves out is empty. */
Stored__DiskMap *map_load(const Vault *vault, const Stored__SnapshotRef *snapshot, Arena *arena,
                          GError **error);
Stored__FrameTable *map_load_page(const Vault *vault, const Stored__DiskMap *map, uint32_t index,
                                  Arena *arena, GError **error);

/* NULL if the table has no frame at that index. */
const Stored__FrameRef *table_find(const Stored__FrameTable *table, uint32_t index);
/* Appends a copy of a frame that is in `pack`. */
void table_add(Stored__FrameTable *table, Arena *arena, const char *pack, const Stored__FrameRef *frame);

/* Yields. `length` bytes of the pack, from where the frame starts. */
GBytes *table_fetch(const Vault *vault, const Stored__FrameTable *table, const Stored__FrameRef *frame,
                    size_t length, GError **error);
