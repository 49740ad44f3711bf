/* A snapshot that is being written: its parent's map with some pages replaced, and the new packs for those
 * pages. */
#pragma once
#include "snapshot/map.h"

typedef struct Draft Draft;

/* Yields while too many other drafts are open. `parent` may be NULL, and must outlive the draft. */
Draft *draft_new(const Vault *vault, const char *prefix, const Stored__DiskMap *parent, uint64_t size_bytes,
                 uint64_t expected_bytes, GError **error);
void draft_free(Draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Draft, draft_free)

/* A page that is being written. A chunk is new if it has a frame in `sealed`. Otherwise it is the chunk in
 * `before` if it is in `kept`, and zeros if it is not. */
typedef struct {
    uint32_t index;
    const Stored__FrameTable *before;
    PageSet kept;
    GBytes *sealed[PAGE_CHUNKS];
    Digest digests[PAGE_CHUNKS];
} PageDraft;

void page_draft_clear(PageDraft *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PageDraft, page_draft_clear)

/* Adds a page to the draft, and consumes its frames. Yields. */
gboolean draft_put_page(Draft *draft, PageDraft *page, GError **error);
/* Stores the last pack, and returns the map without storing it. Adds the size of the new packs to
 * *added_bytes. Yields. */
Stored__DiskMap *draft_finish(Draft *draft, uint64_t *added_bytes, Arena *arena, GError **error);

/* Stores a map under a new name, which completes its snapshot. Yields. */
Stored__SnapshotRef *map_store(const Vault *vault, const char *prefix, const Stored__DiskMap *map,
                               Arena *arena, GError **error);

/* Moves the live frames out of packs that are mostly dead, and returns the new map. If that would free too
 * little, it returns `map` itself. Yields. Defined in compact.c. */
const Stored__DiskMap *map_compact(const Vault *vault, const char *prefix, const Stored__DiskMap *map,
                                   uint64_t *added_bytes, Arena *arena, GError **error);
