#include "bridge/inspect/meter.h"

#include "common/base/json.h"

/* The largest count that is believed. It keeps the sum over any number of replies far from overflow. */
#define LIMIT_TOKENS 1000000000

static uint64_t count_of(const json_t *usage, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(usage, key));
    return CLAMP(count, 0, LIMIT_TOKENS);
}

/* The counts in a stream are cumulative, so the largest one is kept. */
static void take_usage(Meter *meter)
{
    g_autoptr(json_t) usage = json_loadb(meter->usage, meter->usage_length, 0, NULL);
    uint64_t input = count_of(usage, "input_tokens") + count_of(usage, "cache_creation_input_tokens") +
                     count_of(usage, "cache_read_input_tokens");
    uint64_t output = count_of(usage, "output_tokens");
    input = MAX(input, count_of(usage, "prompt_tokens"));
    output = MAX(output, count_of(usage, "completion_tokens"));
    meter->reported.input = MAX(meter->reported.input, input);
    meter->reported.output = MAX(meter->reported.output, output);
    if (input || output)
        meter->deltas = 0;
}

static gboolean word_is(const Meter *meter, const char *word)
{
    return meter->word_length == strlen(word) && memcmp(meter->word, word, meter->word_length) == 0;
}

static void read_string(Meter *meter, char c)
{
    meter->in_string = meter->is_escaped || c != '"';
    meter->is_escaped = !meter->is_escaped && c == '\\';
    if (meter->in_string && meter->word_length < METER_WORD_BYTES)
        meter->word[meter->word_length++] = c;
}

/* Enters an object or an array. Only the reply's own "usage" counts: the one at the top level, or in the
 * "message" or "response" of an event. Any other belongs to an item of a list, or was written by the
 * model. */
static void descend(Meter *meter, gboolean is_object)
{
    gboolean is_own = meter->depth == 1 || (meter->depth == 2 && meter->in_envelope);
    if (meter->depth == 1)
        meter->in_envelope = is_object && (word_is(meter, "message") || word_is(meter, "response"));
    meter->depth++;
    if (is_object && is_own && word_is(meter, "usage")) {
        meter->usage = meter->usage ? meter->usage : g_malloc(METER_USAGE_BYTES);
        meter->usage[0] = '{';
        meter->usage_length = 1;
        meter->usage_depth = meter->depth;
    }
}

static void ascend(Meter *meter)
{
    if (meter->usage_depth == meter->depth) {
        take_usage(meter);
        meter->usage_depth = 0;
    }
    meter->depth--;
}

static void read_structure(Meter *meter, char c)
{
    if (c == '{' || c == '[') {
        descend(meter, c == '{');
    } else if ((c == '}' || c == ']') && meter->depth) {
        ascend(meter);
    } else if (c == ':') {
        meter->deltas += word_is(meter, "delta");
        meter->names_model |= word_is(meter, "model");
    }
    meter->in_string = c == '"';
    if (c != ':' && !g_ascii_isspace(c))
        meter->word_length = 0;
}

/* Most of a reply is inside long strings, where only a quote, a backslash or a newline matters. */
static size_t skip_text(const Meter *meter, Binary part, size_t at)
{
    if (meter->in_string && meter->word_length == METER_WORD_BYTES && !meter->is_escaped &&
        !meter->at_line_start && !meter->usage_depth)
        while (at < part.len && part.data[at] != '"' && part.data[at] != '\\' && part.data[at] != '\n')
            at++;
    return at;
}

void meter_feed(Meter *meter, Binary part)
{
    for (size_t i = 0; i < part.len; i = skip_text(meter, part, i + 1)) {
        char c = (char)part.data[i];
        if (meter->usage_depth && meter->usage_length < METER_USAGE_BYTES)
            meter->usage[meter->usage_length++] = c;
        (meter->in_string ? read_string : read_structure)(meter, c);
        /* A blank line ends an event. The parser is reset, so that an event that is not JSON cannot hide
         * the next. */
        if (c == '\n' && meter->at_line_start && meter->is_stream)
            meter->depth = meter->usage_depth = meter->in_string = meter->is_escaped = FALSE;
        meter->at_line_start = c == '\n' || (c == '\r' && meter->at_line_start);
    }
}

Tokens meter_finish(Meter *meter, uint64_t request_bytes)
{
    Tokens tokens = meter->reported;
    if (meter->is_stream && meter->names_model && meter->deltas) {
        uint64_t input = tokens.input ? 0 : request_bytes / 4;
        tokens = (Tokens){ .input = tokens.input + input,
                           .output = tokens.output + meter->deltas,
                           .estimated = input + meter->deltas };
    }
    g_free(meter->usage);
    *meter = (Meter){ 0 };
    return tokens;
}
