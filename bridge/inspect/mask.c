/* The search uses the Knuth-Morris-Pratt algorithm. It continues from one part of the stream to the next,
 * and takes linear time even for a secret that overlaps itself at every byte, which a tenant is free to
 * choose. */
#include "bridge/inspect/mask.h"

#define UNBUFFERED_PREFIX_BYTES 3

typedef struct {
    const uint8_t *text;
    size_t length;
    guint
        /* The failure function: for each prefix length, the length of the longest proper prefix that is
         * also a suffix. */
        *borders;
    size_t matched; /* The length of the prefix that the stream so far ends with. */
} Pattern;

struct Mask {
    /* The bytes that the last call returned, followed by those that it held back. */
    GString *window;
    size_t passed;
    size_t count;
    Pattern patterns[];
};

static size_t extend_match(const Pattern *pattern, size_t matched, uint8_t next)
{
    while (matched && pattern->text[matched] != next)
        matched = pattern->borders[matched];
    return matched + (pattern->text[matched] == next);
}

Mask *mask_new(const char *const *patterns)
{
    Mask *mask = g_malloc0(sizeof *mask + g_strv_length((char **)patterns) * sizeof(Pattern));
    mask->window = g_string_new(NULL);
    for (; *patterns; patterns++) {
        size_t length = strlen(*patterns);
        if (length < MASK_LEAST_BYTES)
            continue;
        Pattern *pattern = &mask->patterns[mask->count++];
        *pattern = (Pattern){ .text = (const uint8_t *)*patterns,
                              .length = length,
                              .borders = g_new0(guint, length + 1) };
        for (size_t i = 1; i < length; i++)
            pattern->borders[i + 1] = extend_match(pattern, pattern->borders[i], pattern->text[i]);
    }
    return mask;
}

void mask_free(Mask *mask)
{
    for (size_t i = 0; i < mask->count; i++)
        g_free(mask->patterns[i].borders);
    g_string_free(mask->window, TRUE);
    g_free(mask);
}

/* Finds the pattern in `part`, and overwrites each match with stars in `copy`, where `part` follows `held`
 * earlier bytes. `matched` and the result are the length of the partial match before and after `part`. */
static size_t mask_matches(const Pattern *pattern, size_t matched, Binary part, char *copy, size_t held)
{
    for (size_t at = 0, starred = 0; at < part.len;) {
        const uint8_t *next =
            matched ? part.data + at : memchr(part.data + at, *pattern->text, part.len - at);
        if (!next)
            break;
        at = next + 1 - part.data;
        matched = extend_match(pattern, matched, *next);
        if (matched == pattern->length) {
            size_t end = held + at, size = MIN(pattern->length, end - starred);
            memset(copy + end - size, '*', size);
            starred = end;
            matched = pattern->borders[matched];
        }
    }
    return matched;
}

void mask_text(const Mask *mask, char *text)
{
    size_t length = strlen(text);
    g_autofree uint8_t *original = NULL;
    for (const Pattern *pattern = mask->patterns; pattern < mask->patterns + mask->count; pattern++) {
        if (pattern->length > length)
            continue;
        original = original ? original : g_memdup2(text, length);
        mask_matches(pattern, 0, (Binary){ length, original }, text, 0);
    }
}

Binary mask_stream(Mask *mask, Binary part, gboolean is_last)
{
    if (!mask->count)
        return part;
    GString *window = g_string_erase(mask->window, 0, (gssize)mask->passed);
    size_t held = window->len, partial_match = 0;
    g_string_append_len(window, (const char *)part.data, (gssize)part.len);
    for (Pattern *pattern = mask->patterns; pattern < mask->patterns + mask->count; pattern++) {
        size_t matched = mask_matches(pattern, pattern->matched, part, window->str, held);
        pattern->matched = is_last ? 0 : matched;
        partial_match = MAX(partial_match, pattern->matched);
    }
    mask->passed =
        window->len - (partial_match <= UNBUFFERED_PREFIX_BYTES ? 0 : MIN(partial_match, window->len));
    /* Bytes that are already masked need not be held back. */
    mask->passed += strspn(window->str + mask->passed, "*");
    return (Binary){ mask->passed, (uint8_t *)window->str };
}
