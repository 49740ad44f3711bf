/* Overwrites literal echoes of a secret in a stream with as many stars. Pure.
 *
 * Only an end of the data that may be the start of an echo is held back. One of up to three bytes goes out at
 * once, since many a message ends so by chance; if the rest then follows, those bytes have shown. */
#pragma once
#include "common/base/message.h"

/* A shorter secret would turn up everywhere, and is not masked. */
#define MASK_LEAST_BYTES 4

typedef struct {
    const char *const
        *forms; /* The ways in which the secrets are spelt, up to a NULL. Borrowed; may be NULL. */
    GString *window;
    size_t passed;  /* The start of the window that the last call has returned. */
    size_t context; /* The end of that, which may be the start of an echo. */
} Mask;

void mask_clear(Mask *mask);

/* For a text that is whole. */
void mask_text(const Mask *mask, char *text, size_t size);
/* Returns what can go out now, which lasts until the next call. After the last part, a new stream can begin.
 */
Binary mask_stream(Mask *mask, Binary part, gboolean is_last);
