/* Masking: every occurrence of a secret is starred, however the stream is cut and however occurrences
 * overlap, and nothing else is changed. The first two lines of an input are secrets, and the rest is the
 * stream. */
#include "bridge/inspect/mask.h"

#include "fuzz/fuzz.h"

/* How many bytes of a secret the mask may reveal when the stream is cut inside that secret. */
#define SHOWN_BYTES 3

static char *take_secret(Binary *rest)
{
    const uint8_t *end = memchr(rest->data, '\n', rest->len);
    Binary line = fuzz_take(rest, end ? (size_t)(end - rest->data) + 1 : 0);
    return g_strndup((const char *)line.data, line.len ? line.len - 1 : 0);
}

static size_t echo_at(Binary text, size_t at, const char *secret)
{
    size_t length = strlen(secret);
    return length >= MASK_LEAST_BYTES && length <= text.len - at &&
                   memcmp(text.data + at, secret, length) == 0
               ? length
               : 0;
}

/* Returns the text with each occurrence of a secret starred, except for its first `shown_bytes`. */
static GBytes *star_echoes(Binary text, const char *const *secrets, size_t shown_bytes)
{
    uint8_t *starred = g_memdup2(text.data, text.len);
    for (; *secrets; secrets++)
        for (size_t at = 0; at < text.len; at++)
            for (size_t i = echo_at(text, at, *secrets); i > shown_bytes; i--)
                starred[at + i - 1] = '*';
    return g_bytes_new_take(starred, text.len);
}

/* Each byte of the output must equal that byte in `most` or in `least`. */
static void check_stream(Mask *mask, Binary text, size_t step, GBytes *most, GBytes *least)
{
    const uint8_t *one = g_bytes_get_data(most, NULL), *other = g_bytes_get_data(least, NULL);
    size_t at = 0;
    for (Binary rest = text; rest.len;) {
        Binary part = fuzz_take(&rest, step);
        part = mask_stream(mask, part, !rest.len);
        g_assert(at + part.len <= text.len);
        for (size_t i = 0; i < part.len; i++, at++)
            g_assert(part.data[i] == one[at] || part.data[i] == other[at]);
    }
    g_assert(at == text.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary text = { size, (uint8_t *)data };
    g_autofree char *first = take_secret(&text), *second = take_secret(&text);
    const char *const secrets[] = { first, second, NULL };
    g_autoptr(GBytes) most = star_echoes(text, secrets, 0);
    g_autoptr(GBytes) least = star_echoes(text, secrets, SHOWN_BYTES);
    g_autoptr(Mask) mask = mask_new(secrets);
    check_stream(mask, text, FUZZ_WHOLE, most, most);
    check_stream(mask, text, 1, most, least);
    check_stream(mask, text, fuzz_step(text), most, least);
    g_autofree char *string = g_strndup((const char *)text.data, text.len);
    mask_text(mask, string);
    g_assert(!*string || memcmp(string, g_bytes_get_data(most, NULL), strlen(string)) == 0);
    return 0;
}
