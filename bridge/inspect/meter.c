#include "bridge/inspect/meter.h"

#include "common/base/json.h"

/* Of one count. A sum of any number of replies then stays far from overflow. */
#define LIMIT_TOKENS 1000000000

/* A quote inside a JSON string is escaped, so a word between two bare quotes and before a colon is a key.
 * That holds wherever the data is cut, and whatever surrounds the JSON. */
enum {
    SCANNING,
    AFTER_USAGE_KEY,
    IN_USAGE
};

static uint64_t count_of(const json_t *usage, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(usage, key));
    return CLAMP(count, 0, LIMIT_TOKENS);
}

/* Counts in a stream are cumulative. Taking the largest also means that a model cannot lower its bill by
 * writing a "usage" of its own. */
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

static void read_usage(Meter *meter, char c)
{
    if (meter->state == AFTER_USAGE_KEY && c != '{') {
        meter->state = c == ':' || g_ascii_isspace(c) ? AFTER_USAGE_KEY : SCANNING;
        return;
    }
    if (meter->state == AFTER_USAGE_KEY) {
        meter->state = IN_USAGE;
        meter->usage = meter->usage ? meter->usage : g_malloc(METER_USAGE_BYTES);
        meter->usage_length = meter->depth = 0;
    }
    meter->usage[meter->usage_length++] = c;
    meter->depth += (c == '{') - (c == '}');
    if (!meter->depth)
        take_usage(meter);
    if (!meter->depth || meter->usage_length == METER_USAGE_BYTES)
        meter->state = SCANNING;
}

static gboolean word_is(const Meter *meter, const char *word)
{
    return meter->word_length == strlen(word) && memcmp(meter->word, word, meter->word_length) == 0;
}

/* Keys are looked for inside a "usage" too: one that a model has written may have braces in its strings, and
 * so never seem to end. */
void meter_feed(Meter *meter, Binary part)
{
    for (size_t i = 0; i < part.len; i++) {
        char c = (char)part.data[i];
        if (meter->state != SCANNING)
            read_usage(meter, c);
        if (c != '"') {
            if (meter->word_length < METER_WORD_BYTES)
                meter->word[meter->word_length++] = c;
            continue;
        }
        if (word_is(meter, "usage"))
            meter->state = AFTER_USAGE_KEY;
        meter->deltas += word_is(meter, "delta");
        meter->names_model |= word_is(meter, "model");
        meter->word_length = 0;
    }
}

Tokens meter_finish(Meter *meter, gboolean is_stream, uint64_t request_bytes)
{
    Tokens tokens = meter->reported;
    if (is_stream && meter->names_model && meter->deltas) {
        uint64_t input = tokens.input ? 0 : request_bytes / 4;
        tokens = (Tokens){ tokens.input + input, tokens.output + meter->deltas, input + meter->deltas };
    }
    g_free(meter->usage);
    *meter = (Meter){ 0 };
    return tokens;
}
