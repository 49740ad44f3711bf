#include "nodeagent/runner/framing.h"

#include "nodeagent/wire/per_input.h"
#include "proto/limits.h"

G_STATIC_ASSERT(PER_INPUT_OUTPUT_BYTES == LIMIT_PAYLOAD_BYTES &&
                PER_INPUT_OUTPUT_LINES == LIMIT_COMMIT_EVENTS);

static size_t take_line(Binary written, Line *line, Arena *arena, GError **error)
{
    const uint8_t *end = memchr(written.data, '\n', written.len);
    Binary text = { end ? (size_t)(end - written.data) : written.len, written.data };
    if (text.len > LIMIT_LINE_BYTES)
        return fail(error, ERR_INVALID, "the line is longer than the limit of 2 MiB");
    return end && protocol_parse(text, line, arena, error) ? text.len + 1 : 0;
}

static gboolean split_output(Binary text, Line *line, Arena *arena, GError **error)
{
    for (size_t at = 0, size; at < text.len; at += size + 1) {
        const uint8_t *end = memchr(text.data + at, '\n', text.len - at);
        size = end ? (size_t)(end - text.data) - at : text.len - at;
        if (size > PER_INPUT_OUTPUT_BYTES || line->n_events == PER_INPUT_OUTPUT_LINES)
            return fail(error, ERR_INVALID, "the output has too many lines, or one that is too long");
        Api__Event *event = message_new(arena, &api__event__descriptor);
        event->kind = API__EVENT_KIND__EVENT_KIND_OUTPUT;
        event->data = (Binary){ size, arena_copy(arena, text.data + at, size) };
        message_append(arena, line, events, event);
    }
    return TRUE;
}

/* The disk is such a runner's state, so the end of a turn waits for a snapshot. */
static gboolean parse_frame(uint32_t type, Binary body, Line *line, Arena *arena, GError **error)
{
    PerInputEnd end = { 0 };
    *line = (Line){ type == PER_INPUT_READY       ? LINE_READY
                    : type == PER_INPUT_SUSPENDED ? LINE_SUSPENDED
                                                  : LINE_COMMIT };
    if (type == PER_INPUT_OUTPUT)
        return split_output(body, line, arena, error);
    if (type == PER_INPUT_END && body.len == sizeof end)
        memcpy(&end, body.data, sizeof end);
    if (line->type != LINE_COMMIT || (end.input && end.status <= UINT8_MAX)) {
        line->ack = end.input;
        line->sync_disk = line->has_exit = end.input != 0;
        line->exit_status = end.status;
        return TRUE;
    }
    return fail(error, ERR_INVALID, "a frame of type %u is not known, or is malformed", type);
}

static size_t take_frame(Binary written, Line *line, Arena *arena, GError **error)
{
    WireHeader header;
    if (written.len < sizeof header)
        return 0;
    memcpy(&header, written.data, sizeof header);
    if (header.size > PER_INPUT_OUTPUT_BYTES + 1)
        return fail(error, ERR_INVALID, "a frame is too long");
    return written.len - sizeof header >= header.size &&
                   parse_frame(header.type, (Binary){ header.size, written.data + sizeof header }, line,
                               arena, error)
               ? sizeof header + header.size
               : 0;
}

static void append_header(GString *out, PerInputType type, size_t size)
{
    g_string_append_len(out, (const char *)&(WireHeader){ type, size }, sizeof(WireHeader));
}

static void frame_input(GString *out, uint64_t input, Binary data)
{
    append_header(out, PER_INPUT_INPUT, sizeof input + data.len);
    g_string_append_len(out, (const char *)&input, sizeof input);
    g_string_append_len(out, (const char *)data.data, (gssize)data.len);
}

static void frame_cancel(GString *out, uint64_t input)
{
    append_header(out, PER_INPUT_CANCEL, 0);
}

static void frame_suspend(GString *out)
{
    append_header(out, PER_INPUT_SUSPEND, 0);
}

const Framing *framing_of(const Api__Template *spec)
{
    static const Framing lines = { .take = take_line,
                                   .input = protocol_input,
                                   .cancel = protocol_cancel,
                                   .suspend = protocol_suspend,
                                   .has_state = TRUE },
                         frames = { .take = take_frame,
                                    .input = frame_input,
                                    .cancel = frame_cancel,
                                    .suspend = frame_suspend,
                                    .has_state = FALSE };
    return g_str_equal(spec->mode, PER_INPUT_MODE) ? &frames : &lines;
}
