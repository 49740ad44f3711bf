/* gRPC responses from etcd: a message is found exactly when all of it has arrived, and any trailers give
 * either success or a readable error. */
#include "fuzz/fuzz.h"
#include "scheduler/etcd/framing.h"

static void read_messages(Binary rest)
{
    g_autoptr(GError) error = NULL;
    Binary message;
    for (size_t frame_bytes; (frame_bytes = framing_parse(rest, &message, &error));) {
        g_assert(!error && frame_bytes <= rest.len && message.len <= FRAMING_LIMIT_BYTES);
        g_assert(message.data == rest.data + FRAMING_PREFIX_BYTES);
        g_assert(message.data + message.len == rest.data + frame_bytes);
        Binary frame = fuzz_take(&rest, frame_bytes);
        g_assert(framing_parse(frame, &message, &error) == frame_bytes);
        frame.len--;
        g_assert(!framing_parse(frame, &message, &error) && !error);
    }
}

/* The first line stands for grpc-status, and the rest for grpc-message. */
static void read_trailers(Binary input)
{
    g_autofree char *text = g_strndup(input.len ? (const char *)input.data : "", input.len);
    g_auto(GStrv) values = g_strsplit(text, "\n", 2);
    g_autoptr(GError) error = NULL;
    if (framing_check_status(values[0], values[0] ? values[1] : NULL, &error))
        g_assert(!error && values[0] && *values[0] && !values[0][strspn(values[0], "0")]);
    else
        g_assert(error->code > 0 && *error->message && g_utf8_validate(error->message, -1, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary input = { .len = size, .data = (uint8_t *)data };
    read_messages(input);
    read_trailers(input);
    return 0;
}
