/* Masking: no secret passes, however the stream is cut, and nothing else is changed. The first two lines of
 * an input are secrets, and the rest is the stream. */
#include "bridge/inspect/mask.h"

#include "fuzz/fuzz.h"

/* What mask.h lets through of an echo that is cut. */
#define SHOWN_BYTES 3

static char *take_secret(Binary *rest)
{
    const uint8_t *end = memchr(rest->data, '\n', rest->len);
    Binary line = fuzz_take(rest, end ? (size_t)(end - rest->data) + 1 : 0);
    /* Stars in a secret could not be told from the mask's. */
    return g_strdelimit(g_strndup((const char *)line.data, line.len ? line.len - 1 : 0), "*", '+');
}

static size_t echo_at(Binary text, size_t at, const char *secret)
{
    size_t length = strlen(secret);
    return length >= MASK_LEAST_BYTES && length <= text.len - at &&
                   memcmp(text.data + at, secret, length) == 0
               ? length
               : 0;
}

/* For each byte, how many echoes it is part of. */
static guint *count_echoes(Binary text, const char *const *secrets)
{
    guint *echoes = g_new0(guint, text.len + 1);
    for (; *secrets; secrets++)
        for (size_t at = 0; at < text.len; at++)
            for (size_t i = echo_at(text, at, *secrets); i--;)
                echoes[at + i]++;
    return echoes;
}

static void check_hidden(Binary text, Binary out, const guint *echoes, const char *secret)
{
    for (size_t at = 0; at < text.len; at++) {
        size_t length = echo_at(text, at, secret), alone = 0;
        g_assert(!echo_at(out, at, secret));
        while (alone < length && echoes[at + alone] == 1)
            alone++;
        /* Of two echoes that overlap, one is only broken. */
        for (size_t i = SHOWN_BYTES; alone == length && i < length; i++)
            g_assert(out.data[at + i] == '*');
    }
}

static void check_stream(Mask *mask, Binary text, size_t step, const guint *echoes)
{
    g_autoptr(GString) out = g_string_new(NULL);
    for (Binary rest = text; rest.len;) {
        Binary part = fuzz_take(&rest, step);
        part = mask_stream(mask, part, !rest.len);
        g_string_append_len(out, (const char *)part.data, (gssize)part.len);
    }
    g_assert(out->len == text.len);
    for (size_t at = 0; at < text.len; at++)
        g_assert((uint8_t)out->str[at] == text.data[at] || (echoes[at] && out->str[at] == '*'));
    for (const char *const *secret = mask->forms; *secret; secret++)
        check_hidden(text, (Binary){ out->len, (uint8_t *)out->str }, echoes, *secret);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary text = { size, (uint8_t *)data };
    g_autofree char *first = take_secret(&text), *second = take_secret(&text);
    const char *const secrets[] = { first, second, NULL };
    g_autofree guint *echoes = count_echoes(text, secrets);
    Mask mask = { secrets };
    check_stream(&mask, text, FUZZ_WHOLE, echoes);
    check_stream(&mask, text, 1, echoes);
    check_stream(&mask, text, fuzz_step(text), echoes);
    mask_clear(&mask);
    return 0;
}
