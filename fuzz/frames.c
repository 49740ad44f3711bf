/* WebSocket frames: the messages are the same however the stream is cut. */
#include "bridge/inspect/frames.h"

#include "fuzz/fuzz.h"

static GString *read_messages(Binary rest, size_t step)
{
    GString *messages = g_string_new(NULL);
    Frames frames = { 0 };
    while (rest.len) {
        for (Binary part = fuzz_take(&rest, step); part.len;) {
            gboolean ends = FALSE;
            size_t before = part.len;
            Binary payload = frames_read(&frames, &part, &ends);
            g_assert(part.len < before && payload.len <= before - part.len);
            g_string_append_len(messages, (const char *)payload.data, (gssize)payload.len);
            if (ends)
                g_string_append_printf(messages, "<end at %zu>", messages->len);
        }
    }
    return messages;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary input = { size, (uint8_t *)data };
    g_autoptr(GString) whole = read_messages(input, FUZZ_WHOLE);
    g_autoptr(GString) cut = read_messages(input, fuzz_step(input));
    g_assert(g_string_equal(whole, cut));
    return 0;
}
