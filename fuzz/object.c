/* An object's header, and the compressed frame after it. An input is an object whose frame is not yet
 * encrypted. Unencrypted, it must never open. Once sealed, it must not expand past the limit. */
#include "fuzz/fuzz.h"
#include "fuzz/vault.h"

#define NAME "object"
#define LIMIT_BYTES 4096
/* The magic, and two bytes for the size of the header. */
#define PREFIX_BYTES 8

static GBytes *put_and_get(Binary object)
{
    g_autoptr(GError) error = NULL;
    store_put(fuzz_vault()->store, NAME, object, &error);
    g_assert_no_error(error);
    GBytes *content = object_get(fuzz_vault(), "blob", NAME, LIMIT_BYTES, &error);
    g_assert(content ? !error : error_is(error, ERR_DAMAGED) || error_is(error, ERR_PRECONDITION));
    return content;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary rest = { size, (uint8_t *)data };
    g_autoptr(GBytes) forged = put_and_get(rest);
    g_assert(!forged);
    g_autoptr(GError) error = NULL;
    gboolean is_ours =
        object_check_key(fuzz_vault(), &(StoreItem){ .key = NAME, .size_bytes = size }, &error);
    g_assert(is_ours == !error);
    if (size < PREFIX_BYTES)
        return 0;

    Binary head = fuzz_take(&rest, PREFIX_BYTES + (data[PREFIX_BYTES - 2] << 8 | data[PREFIX_BYTES - 1]));
    g_autoptr(GByteArray) object =
        g_bytes_unref_to_array(key_seal(&fuzz_vault()->key, binary_from_string(NAME), rest));
    g_byte_array_prepend(object, head.data, head.len);
    g_autoptr(GBytes) content = put_and_get((Binary){ object->len, object->data });
    g_assert(!content || g_bytes_get_size(content) <= LIMIT_BYTES);
    return 0;
}
