#include "snapshot/image.h"

#include <unistd.h>

#include "common/base/file.h"

#define NO_MORE_DATA INT64_MAX

static gboolean find_data(int image, off_t from, off_t *found, GError **error)
{
    *found = lseek(image, from, SEEK_DATA);
    if (*found < 0 && errno == ENXIO)
        *found = NO_MORE_DATA;
    return *found >= 0 || fail_errno(error, "search the disk image");
}

gboolean image_list_pages(int image, GArray *pages, GError **error)
{
    for (off_t at = 0; find_data(image, at, &at, error);) {
        if (at == NO_MORE_DATA)
            return TRUE;
        uint32_t page = at / PAGE_SPAN_BYTES;
        g_array_append_val(pages, page);
        at = image_offset(page + 1, 0);
    }
    return FALSE;
}

gboolean image_scan_page(int image, uint32_t page, ChunkFunc func, void *arg, GError **error)
{
    g_autofree uint8_t *data = g_malloc(CHUNK_BYTES);
    for (off_t at = image_offset(page, 0); find_data(image, at, &at, error);) {
        if (at >= image_offset(page + 1, 0))
            return TRUE;
        uint32_t chunk = at % PAGE_SPAN_BYTES / CHUNK_BYTES;
        if (!fd_pread_all(image, data, CHUNK_BYTES, image_offset(page, chunk)))
            return fail_errno(error, "read the disk image");
        gboolean is_zero = !data[0] && memcmp(data, data + 1, CHUNK_BYTES - 1) == 0;
        if (!is_zero && !func(arg, chunk, data, error))
            return FALSE;
        at = image_offset(page, chunk + 1);
    }
    return FALSE;
}
