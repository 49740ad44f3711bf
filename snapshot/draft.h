/* A snapshot in the making: its parent's map, with some pages replaced, and the packs for those. */
#pragma once
#include "snapshot/map.h"

typedef struct Draft Draft;

/* Yields while too many others are open. `parent` may be NULL, and must outlast the draft. */
Draft *draft_new(const Vault *vault, const char *prefix, const Stored__DiskMap *parent, uint64_t size_bytes,
                 uint64_t expected_bytes, GError **error);
void draft_free(Draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Draft, draft_free)

/* A page in the making. A chunk is new if it has a frame, else the old one if it is kept, and else zeros. */
typedef struct {
    uint32_t index;
    const Stored__FrameTable *before;
    PageSet kept;
    GBytes *sealed[PAGE_CHUNKS];
    Digest digests[PAGE_CHUNKS];
} PageDraft;

void page_draft_clear(PageDraft *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PageDraft, page_draft_clear)

/* These yield. The first uses up the page's frames. */
gboolean draft_put_page(Draft *draft, PageDraft *page, GError **error);
/* Stores the last pack, and returns the map, which is not stored.
 * The size of the new packs is added to *added_bytes. */
Stored__DiskMap *draft_finish(Draft *draft, uint64_t *added_bytes, Arena *arena, GError **error);

Stored__SnapshotRef *map_store(const Vault *vault, const char *prefix, const Stored__DiskMap *map,
                               Arena *arena, GError **error);

/* compact.c. Moves what is live out of the packs that are mostly dead, if that frees enough. Otherwise it
 * returns the same map. */
const Stored__DiskMap *map_compact(const Vault *vault, const char *prefix, const Stored__DiskMap *map,
                                   uint64_t *added_bytes, Arena *arena, GError **error);
