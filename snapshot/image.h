/* Reading a sparse disk image by chunks. Everything here blocks. */
#pragma once
#include "snapshot/map.h"

/* Adds to `pages` the index, as uint32_t, of each page in which the image has data. */
gboolean image_list_pages(int image, GArray *pages, GError **error);

/* `data` is CHUNK_BYTES long, and lasts for the call. */
typedef gboolean (*ChunkFunc)(void *arg, uint32_t chunk, const uint8_t *data, GError **error);
/* Calls `func` for each chunk of the page that is not all zeros. */
gboolean image_scan_page(int image, uint32_t page, ChunkFunc func, void *arg, GError **error);

static inline off_t image_offset(uint32_t page, uint32_t chunk)
{
    return (off_t)(page * PAGE_SPAN_BYTES + chunk * CHUNK_BYTES);
}
