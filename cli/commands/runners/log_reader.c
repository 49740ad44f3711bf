#include "cli/commands/runners/log_reader.h"

#include "cli/shell/output.h"

#define STABLE_MS 1000

struct EventReader {
    Cli *cli;
    Api__ReadLogRequest request;
    RpcCall *call;
    Retry retry;
    /* When the current call will count as stable. Zero until it has been answered. */
    int64_t stable_at;
    Arena *arena; /* Holds the current batch. */
    const Api__ReadLogResponse *batch;
    size_t taken;
};

EventReader *event_reader_new(Cli *cli, const Api__ReadLogRequest *request)
{
    EventReader *reader = g_new(EventReader, 1);
    *reader = (EventReader){ .cli = cli, .request = *request, .arena = arena_new() };
    return reader;
}

void event_reader_free(EventReader *reader)
{
    g_clear_pointer(&reader->call, rpc_call_free);
    arena_free(reader->arena);
    g_free(reader);
}

static void renew_retry_deadline(EventReader *reader)
{
    reader->retry = (Retry){ .timeout_ms = reader->request.follow ? FOLLOW_RETRY_MS : 0 };
}

static gboolean receive_batch(EventReader *reader, GError **error)
{
    Api__ReadLogRequest *request = &reader->request;
    arena_free(reader->arena);
    reader->arena = arena_new();
    reader->taken = 0;
    if (!reader->call)
        reader->call = rpc_open(reader->cli->channel, "ReadLog", request, 0);
    if (!(reader->batch = rpc_receive(reader->call, reader->arena, error))) {
        g_clear_pointer(&reader->call, rpc_call_free);
        /* The retry deadline is renewed only after a call that was stable, so a stream that keeps failing
         * at once gives up in the end. */
        if (reader->stable_at && (!reader->retry.deadline || deadline_passed(reader->stable_at)))
            renew_retry_deadline(reader);
        reader->stable_at = 0;
        return FALSE;
    }
    if (!*request->runner_id)
        request->runner_id = arena_strdup(reader->cli->arena, reader->batch->runner_id);
    reader->stable_at = deadline_in(STABLE_MS);
    if (reader->batch->n_events)
        renew_retry_deadline(reader);
    request->from_seq = reader->batch->next_seq;
    request->tail = 0;
    return TRUE;
}

const Api__Event *event_reader_next(EventReader *reader, GError **error)
{
    while (!reader->batch || reader->taken == reader->batch->n_events)
        if (!receive_batch(reader, error) && !client_retry(&reader->retry, error))
            return NULL;
    return reader->batch->events[reader->taken++];
}

json_t *event_describe(const Api__Event *event)
{
    json_t *object =
        json_pack("{sI ss so so*}", "seq", (json_int_t)event->seq, "kind",
                  enum_word(&api__event_kind__descriptor, event->kind), "time", json_time(event->time_us),
                  "input", event->input ? json_integer((json_int_t)event->input) : NULL);
    return json_with_payload(object, event->data, SIZE_MAX);
}

const char *event_field(const Api__Event *event, const char *key, Arena *arena)
{
    g_autoptr(json_t) object = json_loadb((const char *)event->data.data, event->data.len, 0, NULL);
    const char *value = json_string_value(json_object_get(object, key));
    return arena_strdup(arena, value ? value : "");
}
