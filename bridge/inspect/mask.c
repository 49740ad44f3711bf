#include "bridge/inspect/mask.h"

#define CHANCE_BYTES 3

void mask_clear(Mask *mask)
{
    if (mask->window)
        g_string_free(mask->window, TRUE);
    *mask = (Mask){ 0 };
}

static size_t length_of(const char *form)
{
    size_t length = strlen(form);
    return length >= MASK_LEAST_BYTES ? length : 0;
}

void mask_text(const Mask *mask, char *text, size_t size)
{
    for (size_t i = 0; mask->forms && mask->forms[i]; i++) {
        size_t length = length_of(mask->forms[i]);
        for (char *at = text; length && (at = memmem(at, text + size - at, mask->forms[i], length));
             at += length)
            memset(at, '*', length);
    }
}

/* The longest end of the text that a form starts with. */
static size_t possible_start(const Mask *mask, const GString *text)
{
    size_t longest = 0;
    const char *end = text->str + text->len;
    for (size_t i = 0; mask->forms && mask->forms[i]; i++) {
        const char *form = mask->forms[i];
        if (!length_of(form))
            continue;
        for (const char *at = end - MIN(strlen(form) - 1, text->len); (at = memchr(at, *form, end - at));
             at++) {
            if (memcmp(at, form, end - at) == 0) {
                longest = MAX(longest, (size_t)(end - at));
                break;
            }
        }
    }
    return longest;
}

Binary mask_stream(Mask *mask, Binary part, gboolean is_last)
{
    if (!mask->forms || !mask->forms[0])
        return part;
    GString *window = mask->window = mask->window ? mask->window : g_string_new(NULL);
    g_string_erase(window, 0, (gssize)(mask->passed - mask->context));
    g_string_append_len(window, (const char *)part.data, (gssize)part.len);
    mask_text(mask, window->str, window->len);

    size_t shown = mask->context, doubtful = is_last ? 0 : possible_start(mask, window);
    size_t sure = window->len - doubtful;
    mask->passed = MAX(doubtful <= CHANCE_BYTES ? window->len : sure, shown);
    mask->context = mask->passed - MIN(sure, mask->passed);
    return (Binary){ mask->passed - shown, (uint8_t *)window->str + shown };
}
