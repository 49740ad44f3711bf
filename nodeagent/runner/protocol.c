#include "nodeagent/runner/protocol.h"

#include "common/base/json.h"
#include "common/base/text.h"
#include "proto/limits.h"

/* null stands for a field that is left out. */
static json_t *field(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* Empty unless it is a string with no NUL. */
static const char *word(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : "";
}

/* A misspelt field would lose its content without a word. */
static gboolean check_fields(json_t *object, const char *what, const char *const *known, GError **error)
{
    for (void *next = json_object_iter(object); next; next = json_object_iter_next(object, next)) {
        if (!g_strv_contains(known, json_object_iter_key(next))) {
            g_autofree char *shown = text_excerpt(json_object_iter_key(next));
            return fail(error, ERR_INVALID, "%s has no field \"%s\"", what, shown);
        }
    }
    return TRUE;
}

static gboolean parse_payload(const json_t *object, Binary *data, Arena *arena, GError **error)
{
    const json_t *plain = field(object, "data"), *encoded = field(object, "data_b64"),
                 *given = plain ? plain : encoded;
    if (!given)
        return TRUE;
    if ((plain && encoded) || !json_is_string(given))
        return fail(error, ERR_INVALID, "an event has either \"data\" or \"data_b64\", and that is a string");
    data->len = json_string_length(given);
    data->data = arena_copy(arena, json_string_value(given), data->len + 1);
    if (encoded && data->len) {
        /* GLib passes over what is not base64, so the result is encoded again and compared. */
        g_autofree uint8_t *decoded = g_base64_decode(json_string_value(encoded), &data->len);
        g_autofree char *again = g_base64_encode(decoded, data->len);
        if (!g_str_equal(again, word(object, "data_b64")) || !data->len)
            return fail(error, ERR_INVALID, "\"data_b64\" is not base64 with padding");
        memcpy(data->data, decoded, data->len);
    }
    return data->len <= LIMIT_PAYLOAD_BYTES ||
           fail(error, ERR_INVALID, "an event has %zu bytes, and the limit is 512 KiB", data->len);
}

static gboolean parse_event(json_t *object, Api__Event *event, Arena *arena, GError **error)
{
    int kind = enum_from_word(&api__event_kind__descriptor, word(object, "kind"));
    if (kind < API__EVENT_KIND__EVENT_KIND_CHECKPOINT || kind > API__EVENT_KIND__EVENT_KIND_OUTPUT)
        return fail(error, ERR_INVALID, "an event's \"kind\" must be checkpoint, delta or output");
    event->kind = kind;
    return check_fields(object, "an event", (const char *[]){ "kind", "data", "data_b64", NULL }, error) &&
           parse_payload(object, &event->data, arena, error);
}

static gboolean parse_failure(const json_t *object, Line *line, Arena *arena, GError **error)
{
    if (!field(object, "error"))
        return TRUE;
    const char *text = word(object, "error");
    if (!line->ack)
        return fail(error, ERR_INVALID, "\"error\" needs the \"ack\" of the input that has failed");
    if (!*text)
        return fail(error, ERR_INVALID, "\"error\" must be a string that is not empty and has no NUL");
    line->error = arena_take(arena, text_cut(text, PROTOCOL_ERROR_BYTES));
    return TRUE;
}

static gboolean parse_commit(json_t *object, Line *line, Arena *arena, GError **error)
{
    const json_t *ack = field(object, "ack"), *events = field(object, "events"),
                 *sync_disk = field(object, "sync_disk");
    if (!check_fields(object, "a commit",
                      (const char *[]){ "type", "ack", "events", "sync_disk", "error", NULL }, error))
        return FALSE;
    if (ack && json_integer_value(ack) < 1)
        return fail(error, ERR_INVALID, "\"ack\" must be the number of an input");
    if (events && !json_is_array(events))
        return fail(error, ERR_INVALID, "\"events\" must be an array");
    if (json_array_size(events) > LIMIT_COMMIT_EVENTS)
        return fail(error, ERR_INVALID, "a commit has %zu events, and the limit is %d",
                    json_array_size(events), LIMIT_COMMIT_EVENTS);
    if (sync_disk && !json_is_boolean(sync_disk))
        return fail(error, ERR_INVALID, "\"sync_disk\" must be true or false");
    line->sync_disk = json_is_true(sync_disk);
    line->ack = json_integer_value(ack);
    for (size_t i = 0; i < json_array_size(events); i++) {
        Api__Event *event = message_new(arena, &api__event__descriptor);
        if (!parse_event(json_array_get(events, i), event, arena, error))
            return FALSE;
        message_append(arena, line, events, event);
    }
    return parse_failure(object, line, arena, error);
}

static gboolean is_blank(Binary text)
{
    return !text.len || (text.len == 1 && text.data[0] == '\r');
}

gboolean protocol_parse(Binary text, Line *line, Arena *arena, GError **error)
{
    static const struct {
        const char *name;
        LineType type;
    } types[] = { { "commit", LINE_COMMIT },
                  { "ready", LINE_READY },
                  { "suspended", LINE_SUSPENDED },
                  { "hold", LINE_HOLD },
                  { "release", LINE_RELEASE } };
    *line = (Line){ LINE_IGNORED };
    if (is_blank(text))
        return TRUE;
    json_error_t problem;
    g_autoptr(json_t) object =
        json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
    if (!object) {
        g_autofree char *shown = text_printable(problem.text, strlen(problem.text));
        return fail(error, ERR_INVALID, "the line is not JSON: %s", shown);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        if (g_str_equal(word(object, "type"), types[i].name)) {
            line->type = types[i].type;
            return line->type != LINE_COMMIT || parse_commit(object, line, arena, error);
        }
    }
    g_autofree char *shown = text_excerpt(word(object, "type"));
    return fail(error, ERR_INVALID, "a line must be an object with a known \"type\", not \"%s\"", shown);
}

/* A control character takes six bytes in JSON, so text that is full of them would not fit a line. */
#define PAYLOAD_ROOM_BYTES (LIMIT_LINE_BYTES - 4 * KIB)

void protocol_replay(GString *out, const Api__Event *event)
{
    json_append_line(
        out, json_with_payload(json_pack("{ss sI ss}", "type", "replay", "seq", (json_int_t)event->seq,
                                         "kind", enum_word(&api__event_kind__descriptor, event->kind)),
                               event->data, PAYLOAD_ROOM_BYTES));
}

void protocol_live(GString *out, const Cluster__Live *live)
{
    json_append_line(out, json_pack("{ss ss sI sI}", "type", "live", "reason",
                                    enum_word(&stored__start_reason__descriptor, live->reason), "seq",
                                    (json_int_t)live->seq, "disk_seq", (json_int_t)live->disk_seq));
}

/* `can_fail` comes with each input, since a process may outlive an upgrade of its node's agent. */
void protocol_input(GString *out, uint64_t input, Binary data)
{
    json_t *line = json_pack("{ss sI sb}", "type", "input", "input", (json_int_t)input, "can_fail", TRUE);
    json_append_line(out, json_with_payload(line, data, PAYLOAD_ROOM_BYTES));
}

void protocol_cancel(GString *out, uint64_t input)
{
    json_append_line(out, json_pack("{ss sI}", "type", "cancel", "input", (json_int_t)input));
}

void protocol_committed(GString *out, uint64_t seq)
{
    json_append_line(out, json_pack("{ss sI}", "type", "committed", "seq", (json_int_t)seq));
}

void protocol_suspend(GString *out)
{
    json_append_line(out, json_pack("{ss}", "type", "suspend"));
}

void protocol_error(GString *out, const char *message)
{
    json_append_line(out, json_pack("{ss ss}", "type", "error", "message", message));
}
