/* Overwrites literal echoes of secrets in a stream with as many stars, also where echoes overlap. Pure.
 *
 * Only an end of the data that may be the start of an echo is held back. One of up to three bytes goes out at
 * once, since many a message ends so by chance; if the rest then follows, those bytes have shown. */
#pragma once
#include "common/base/message.h"

/* A shorter secret would turn up everywhere, and is not masked. */
#define MASK_LEAST_BYTES 4

typedef struct Mask Mask;

/* `forms` are the ways in which the secrets are spelt, up to a NULL. It borrows the strings. */
Mask *mask_new(const char *const *forms);
void mask_free(Mask *mask);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mask, mask_free)

/* For a string that is whole. It leaves the stream alone. */
void mask_text(const Mask *mask, char *text);
/* Returns what can go out now, which lasts until the next call. After the last part, a new stream can begin.
 */
Binary mask_stream(Mask *mask, Binary part, gboolean is_last);
