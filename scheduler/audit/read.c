#include "scheduler/audit/audit_internal.h"
#include "scheduler/state/encryption/vaults.h"

typedef struct {
    SchedulerContext *context;
    const char *tenant;
    const Api__AuditFilter *filter;
    int64_t *cursor;
    BatchFunc func;
    void *arg;
} Reading;

static gboolean overlaps(const Api__AuditFilter *filter, int64_t oldest_us, int64_t newest_us)
{
    return !filter || (newest_us >= filter->since_us && (!filter->until_us || oldest_us < filter->until_us));
}

gboolean filter_matches(const Api__AuditFilter *filter, int64_t time_us, const char *runner,
                        const char *runner_id, const char *owner)
{
    return !filter ||
           (overlaps(filter, time_us, time_us) && (!*filter->owner || g_str_equal(filter->owner, owner)) &&
            (!*filter->runner || g_str_equal(filter->runner, runner) ||
             g_str_equal(filter->runner, runner_id)));
}

/* After a crash of the sweeper, two segments can have the same batch. */
static gboolean deliver(const Reading *reading, const Stored__AuditBatch *batch, GError **error)
{
    if (batch->revision <= *reading->cursor)
        return TRUE;
    *reading->cursor = batch->revision;
    return coro_check(error) && reading->func(reading->arg, batch, error);
}

static gboolean read_segment(const Reading *reading, const char *name, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Vault *vault = vaults_get(reading->context->vaults, reading->tenant, error);
    g_autoptr(GBytes) content =
        vault ? object_get(vault, SEGMENT_KIND, name, 4 * SEGMENT_BYTES, error) : NULL;
    const Stored__AuditSegment *segment =
        content ? record_decode(arena, &stored__audit_segment__descriptor, g_bytes_get_data(content, NULL),
                                g_bytes_get_size(content), error)
                : NULL;
    for (size_t i = 0; segment && i < segment->n_batches; i++)
        if (!deliver(reading, segment->batches[i], error))
            return FALSE;
    return segment != NULL;
}

static gboolean read_segments(const Reading *reading, int64_t archived, GError **error)
{
    g_auto(GStrv) names = segments_list(reading->context, reading->tenant, error);
    if (!names)
        return FALSE;
    Span span;
    for (char **name = names; *name; name++)
        if (span_parse(*name, &span) && span.last > *reading->cursor && span.first <= archived &&
            overlaps(reading->filter, span.oldest_us, span.newest_us) && !read_segment(reading, *name, error))
            return FALSE;
    *reading->cursor = MAX(*reading->cursor, archived);
    return TRUE;
}

static gboolean read_page(const Reading *reading, gboolean *more, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Tail tail;
    if (!tail_read(reading->context, reading->tenant, *reading->cursor, &tail, arena, error))
        return FALSE;
    if (tail.head->trimmed > *reading->cursor)
        return read_segments(reading, tail.head->archived, error);
    *more = tail.page.more;
    for (size_t i = 0; i < tail.page.count; i++) {
        const Stored__AuditBatch *batch = tail_batch(&tail.page.pairs[i], arena, error);
        if (!batch || !deliver(reading, batch, error))
            return FALSE;
    }
    return TRUE;
}

gboolean audit_log_read(SchedulerContext *context, const char *tenant, const Api__AuditFilter *filter,
                        int64_t *cursor, BatchFunc func, void *arg, GError **error)
{
    Reading reading = {
        .context = context, .tenant = tenant, .filter = filter, .cursor = cursor, .func = func, .arg = arg
    };
    for (gboolean more = TRUE; more;)
        if (!read_page(&reading, &more, error))
            return FALSE;
    return TRUE;
}
