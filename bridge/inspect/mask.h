/* Overwrites each literal occurrence of a secret in a stream with as many stars, even where occurrences
 * overlap. No call does any I/O.
 *
 * If the data so far ends with the start of a secret, that end is held back until more arrives. An end of
 * up to three bytes is passed on at once, because many messages end that way by chance. If the rest of the
 * secret then follows, those three bytes have been revealed. */
#pragma once
#include "common/base/message.h"

/* A shorter secret would match by chance everywhere, so it is not masked. */
#define MASK_LEAST_BYTES 4

typedef struct Mask Mask;

/* `patterns` holds every encoding of every secret, and ends with NULL. The strings must outlive the mask. */
Mask *mask_new(const char *const *patterns);
void mask_free(Mask *mask);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mask, mask_free)

/* Masks a complete string in place. It does not affect the state of the stream. */
void mask_text(const Mask *mask, char *text);
/* Returns the bytes that can be passed on now, which are valid until the next call. After the last part, a
 * new stream can begin. */
Binary mask_stream(Mask *mask, Binary part, gboolean is_last);
