/* What a runner process writes, as lines and as the frames of `mode: per_input`: a unit is taken only when it
 * is whole, its payloads are replayed as they were, and a refusal can be told to the process. */
#include "common/base/json.h"
#include "fuzz/fuzz.h"
#include "nodeagent/runner/framing.h"
#include "nodeagent/wire/per_input.h"

static json_t *load_line(const GString *line)
{
    json_t *json = json_loadb(line->str, line->len, JSON_ALLOW_NUL, NULL);
    g_assert(json && memchr(line->str, '\n', line->len) == line->str + line->len - 1);
    return json;
}

static void check_replay(const Api__Event *event)
{
    g_assert(event->kind >= API__EVENT_KIND__EVENT_KIND_CHECKPOINT &&
             event->kind <= API__EVENT_KIND__EVENT_KIND_OUTPUT);
    g_autoptr(GString) line = g_string_new(NULL);
    protocol_replay(line, event);
    g_autoptr(json_t) json = load_line(line);
    const json_t *plain = json_object_get(json, "data");
    size_t size = json_string_length(plain);
    g_autofree void *decoded =
        plain ? NULL : g_base64_decode(json_string_value(json_object_get(json, "data_b64")), &size);
    const void *data = plain ? json_string_value(plain) : decoded;
    g_assert(size == event->data.len && (!size || memcmp(data, event->data.data, size) == 0));
}

static void check_refusal(const GError *refusal)
{
    g_assert(error_is(refusal, ERR_INVALID));
    g_autoptr(GString) line = g_string_new(NULL);
    protocol_error(line, refusal->message);
    g_autoptr(json_t) json = load_line(line);
    g_assert_cmpstr(json_string_value(json_object_get(json, "message")), ==, refusal->message);
}

static void read_units(const char *mode, Binary rest)
{
    const Framing *framing = framing_of(&(Api__Template){ .mode = (char *)mode });
    while (rest.len) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) refusal = NULL;
        Line line;
        size_t size = framing->take(rest, &line, arena, &refusal);
        g_assert(size <= rest.len && !(size && refusal));
        if (refusal)
            check_refusal(refusal);
        if (!size)
            return;
        if (line.error)
            g_assert(line.ack && *line.error && g_utf8_validate(line.error, -1, NULL));
        for (size_t i = 0; i < line.n_events; i++)
            check_replay(line.events[i]);
        size_t early = framing->take((Binary){ size - 1, rest.data }, &line, arena, &refusal);
        g_assert(!early && !refusal);
        fuzz_take(&rest, size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_units("", (Binary){ size, (uint8_t *)data });
    read_units(PER_INPUT_MODE, (Binary){ size, (uint8_t *)data });
    return 0;
}
