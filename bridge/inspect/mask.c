/* The search is Knuth, Morris and Pratt's. It goes on from one part to the next, and takes linear time even
 * for a secret that overlaps itself at every byte, which a tenant is free to choose. */
#include "bridge/inspect/mask.h"

#define CHANCE_BYTES 3

typedef struct {
    const uint8_t *text;
    size_t length;
    guint
        *borders; /* For each length of a start of the text, that of the longest shorter one that ends it. */
    size_t matched; /* How much of the text the stream ends with. */
} Form;

struct Mask {
    GString *window; /* What the last call has returned, and then what it has held back. */
    size_t passed;
    size_t count;
    Form forms[];
};

static size_t extend_match(const Form *form, size_t matched, uint8_t next)
{
    while (matched && form->text[matched] != next)
        matched = form->borders[matched];
    return matched + (form->text[matched] == next);
}

Mask *mask_new(const char *const *forms)
{
    Mask *mask = g_malloc0(sizeof *mask + g_strv_length((char **)forms) * sizeof(Form));
    mask->window = g_string_new(NULL);
    for (; *forms; forms++) {
        size_t length = strlen(*forms);
        if (length < MASK_LEAST_BYTES)
            continue;
        Form *form = &mask->forms[mask->count++];
        *form = (Form){ (const uint8_t *)*forms, length, g_new0(guint, length + 1) };
        for (size_t i = 1; i < length; i++)
            form->borders[i + 1] = extend_match(form, form->borders[i], form->text[i]);
    }
    return mask;
}

void mask_free(Mask *mask)
{
    for (size_t i = 0; i < mask->count; i++)
        g_free(mask->forms[i].borders);
    g_string_free(mask->window, TRUE);
    g_free(mask);
}

/* Looks for echoes in `part`, and stars them in `copy`, where it follows `held` earlier bytes. Takes and
 * returns how much of the form is matched. */
static size_t star_echoes(const Form *form, size_t matched, Binary part, char *copy, size_t held)
{
    for (size_t at = 0, starred = 0; at < part.len;) {
        const uint8_t *next = matched ? part.data + at : memchr(part.data + at, *form->text, part.len - at);
        if (!next)
            break;
        at = next + 1 - part.data;
        matched = extend_match(form, matched, *next);
        if (matched == form->length) {
            size_t end = held + at, size = MIN(form->length, end - starred);
            memset(copy + end - size, '*', size);
            starred = end;
            matched = form->borders[matched];
        }
    }
    return matched;
}

void mask_text(const Mask *mask, char *text)
{
    size_t length = strlen(text);
    g_autofree uint8_t *original = NULL;
    for (const Form *form = mask->forms; form < mask->forms + mask->count; form++) {
        if (form->length > length)
            continue;
        original = original ? original : g_memdup2(text, length);
        star_echoes(form, 0, (Binary){ length, original }, text, 0);
    }
}

Binary mask_stream(Mask *mask, Binary part, gboolean is_last)
{
    if (!mask->count)
        return part;
    GString *window = g_string_erase(mask->window, 0, (gssize)mask->passed);
    size_t held = window->len, doubtful = 0;
    g_string_append_len(window, (const char *)part.data, (gssize)part.len);
    for (Form *form = mask->forms; form < mask->forms + mask->count; form++) {
        size_t matched = star_echoes(form, form->matched, part, window->str, held);
        form->matched = is_last ? 0 : matched;
        doubtful = MAX(doubtful, form->matched);
    }
    mask->passed = window->len - (doubtful <= CHANCE_BYTES ? 0 : MIN(doubtful, window->len));
    mask->passed += strspn(window->str + mask->passed, "*"); /* These stay stars, whatever follows. */
    return (Binary){ mask->passed, (uint8_t *)window->str };
}
