#include "cli/commands/shared/regional_stream.h"

#include "cli/shell/output.h"
#include "common/loop/sync.h"

/* One region's stream. */
typedef struct {
    const Cli *cli;
    const RegionalStream *stream;
    char *region;
    gboolean has_siblings;
    /* Of HeldEvent. If not NULL, events are collected here for sorting, and not printed. */
    GArray *held;
} Source;

typedef struct {
    const char *region;
    int64_t time_us;
    const void *event;
} HeldEvent;

static void take_response(void *arg, const void *response, int64_t *cursor)
{
    const Source *source = arg;
    size_t count = 0;
    void *const *events = message_values(response, client_field(response, "events"), &count);
    for (size_t i = 0; i < count; i++) {
        if (!source->held) {
            source->stream->print(source->cli, source->region, events[i]);
            continue;
        }
        HeldEvent held = { .region = source->region,
                           .time_us = CLIENT_MEMBER(int64_t, events[i], "time_us"),
                           .event = message_clone(source->cli->arena, events[i]) };
        g_array_append_val(source->held, held);
    }
    *cursor = CLIENT_MEMBER(int64_t, response, "cursor");
}

static gboolean read_source(void *sources, size_t index, GError **error)
{
    Source *source = (Source *)sources + index;
    void *request = message_clone(source->cli->arena, source->stream->request);
    CLIENT_MEMBER(char *, request, "region") = source->region;
    ResumableStream reading = { .method = source->stream->method,
                                .request = request,
                                .cursor = &CLIENT_MEMBER(int64_t, request, "cursor"),
                                .follows = source->stream->follows,
                                .take = take_response,
                                .arg = source };
    if (client_read(source->cli, &reading, error))
        return TRUE;
    /* When one region's stream fails, the process exits. Otherwise the other streams would go on as if
     * nothing were missing. */
    if (reading.follows && source->has_siblings) {
        output_notice("%s", (*error)->message);
        loop_exit(EXIT_FAILURE);
    }
    return FALSE;
}

static int compare_times(const void *a, const void *b)
{
    int64_t first = ((const HeldEvent *)a)->time_us, second = ((const HeldEvent *)b)->time_us;
    return (first > second) - (first < second);
}

gboolean regional_stream_print(const Cli *cli, const RegionalStream *stream, char *const *regions,
                               GError **error)
{
    size_t count = g_strv_length((char **)regions);
    gboolean holds = count > 1 && stream->sorts_by_time && !stream->follows;
    g_autoptr(GArray) held = g_array_new(FALSE, FALSE, sizeof(HeldEvent));
    Source *sources = arena_array(cli->arena, Source, count);
    for (size_t i = 0; i < count; i++)
        sources[i] = (Source){ .cli = cli,
                               .stream = stream,
                               .region = regions[i],
                               .has_siblings = count > 1,
                               .held = holds ? held : NULL };
    if (!parallel_for(count, stream->follows ? count : 1, read_source, sources, error))
        return FALSE;
    g_array_sort(held, compare_times);
    for (guint i = 0; i < held->len; i++)
        stream->print(cli, g_array_index(held, HeldEvent, i).region, g_array_index(held, HeldEvent, i).event);
    return TRUE;
}
