/* Token counting, of a reply and of a stream of events: the count is the same however the body is cut. */
#include "bridge/inspect/meter.h"

#include "fuzz/fuzz.h"

#define REQUEST_BYTES 400

static Tokens count(Binary rest, size_t step, gboolean is_stream)
{
    Meter meter = { .is_stream = is_stream };
    while (rest.len)
        meter_feed(&meter, fuzz_take(&rest, step));
    return meter_finish(&meter, REQUEST_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary input = { size, (uint8_t *)data };
    for (gboolean is_stream = FALSE; is_stream <= TRUE; is_stream++) {
        Tokens whole = count(input, FUZZ_WHOLE, is_stream), cut = count(input, fuzz_step(input), is_stream);
        g_assert(whole.input == cut.input && whole.output == cut.output && whole.estimated == cut.estimated);
        g_assert(whole.input <= UINT32_MAX && whole.output <= UINT32_MAX);
        g_assert(whole.estimated <= (is_stream ? whole.input + whole.output : 0));
    }
    return 0;
}
