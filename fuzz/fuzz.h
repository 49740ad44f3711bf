/* What a fuzz target defines, and what all of them share. A target aborts if a property does not hold. */
#pragma once
#include "common/base/message.h"

/* libFuzzer calls it, or replay.c does. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ_WHOLE SIZE_MAX

/* Takes at most `size` bytes from the front of `rest`. */
static inline Binary fuzz_take(Binary *rest, size_t size)
{
    Binary part = { MIN(size, rest->len), rest->data };
    *rest = (Binary){ rest->len - part.len, rest->data + part.len };
    return part;
}

/* Returns a part size that varies with the input, so that the fuzzer can move the cuts. */
static inline size_t fuzz_step(Binary input)
{
    return 2 + input.len % 13;
}

/* Asserts that a receiver could decode the message. */
static inline void fuzz_check_message(const void *message)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) encoded = message_encode(message);
    message_decode(arena, ((const ProtobufCMessage *)message)->descriptor, g_bytes_get_data(encoded, NULL),
                   g_bytes_get_size(encoded), &error);
    g_assert_no_error(error);
}
