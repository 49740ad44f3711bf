#include "scheduler/state/runners/strays.h"

#include "common/base/log.h"
#include "common/store/layout.h"
#include "scheduler/state/tenants/counters.h"

/* Past this many runners or names, the rest wait for `torpor store gc`, or for the runner's deletion. */
#define LIMIT_WAITING 10000
#define LONGEST_PAUSE_MS 10000

/* ---- Finding out what is named */

static gboolean cross_off_input(void *names, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Input *input = etcd_decode(pair, &stored__input__descriptor, arena, error);
    if (input)
        g_hash_table_remove(names, input->payload->blob);
    return input != NULL;
}

static gboolean cross_off_timer(void *names, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Timer *timer = etcd_decode(pair, &stored__timer__descriptor, arena, error);
    if (timer)
        g_hash_table_remove(names, timer->payload->blob);
    return timer != NULL;
}

static gboolean cross_off_batch(void *names, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__EventBatch *batch = etcd_decode(pair, &stored__event_batch__descriptor, arena, error);
    for (size_t i = 0; batch && i < batch->n_events; i++)
        g_hash_table_remove(names, batch->events[i]->payload->blob);
    return batch != NULL;
}

static gboolean cross_off_segment(void *names, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Segment *segment = etcd_decode(pair, &stored__segment__descriptor, arena, error);
    if (segment)
        g_hash_table_remove(names, segment->object);
    return segment != NULL;
}

/* Removes from a set the names that the runner's records have, at one revision. If the runner is gone, it
 * removes all: the garbage collector then sees to its folder. */
static gboolean cross_off_named(const SchedulerContext *context, const Stored__Runner *runner,
                                GHashTable *names, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd *etcd = context->etcd;
    EtcdRange range = { .from = key_named(arena, KEYS_RUNNERS, runner->tenant, runner->name) };
    EtcdPage page;
    if (!etcd_read(etcd, &range, 1, arena, &page, error))
        return FALSE;
    const Stored__Runner *now =
        page.count ? etcd_decode(page.pairs, &stored__runner__descriptor, arena, error) : NULL;
    if (*error)
        return FALSE;
    if (!now || !g_str_equal(now->id, runner->id)) {
        g_hash_table_remove_all(names);
        return TRUE;
    }
    g_hash_table_remove(names, now->output);
    int64_t *at = &page.revision;
    return etcd_scan(etcd, key_folder(arena, KEYS_INPUTS, now), at, cross_off_input, names, error) &&
           etcd_scan(etcd, key_folder(arena, KEYS_TIMERS, now), at, cross_off_timer, names, error) &&
           etcd_scan(etcd, key_folder(arena, KEYS_BATCHES, now), at, cross_off_batch, names, error) &&
           etcd_scan(etcd, key_of_member(arena, KEYS_SEGMENTS, now), at, cross_off_segment, names, error);
}

/* Every write for a runner requires its mailbox to be unchanged. So once that has been written again, by this
 * or by another, no write that was begun earlier can commit. */
static gboolean fence_earlier_writes(const SchedulerContext *context, const Stored__Runner *runner,
                                     GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    const char *key = key_named(arena, KEYS_MAILBOXES, runner->tenant, runner->name);
    int64_t revision = 0;
    const Stored__Mailbox *mailbox =
        etcd_get_with_revision(context->etcd, key, &stored__mailbox__descriptor, &revision, arena, error);
    if (!mailbox)
        return !*error;
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, key, revision);
    txn_put(txn, key, mailbox, 0);
    return txn_commit(txn, context->etcd, &cause) || error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

/* Leaves in a set only the names that nothing has, and that no write under way can come to have. */
static gboolean keep_strays(const SchedulerContext *context, const Stored__Runner *runner, GHashTable *names,
                            GError **error)
{
    if (g_hash_table_size(names) && !cross_off_named(context, runner, names, error))
        return FALSE;
    return !g_hash_table_size(names) ||
           (fence_earlier_writes(context, runner, error) && cross_off_named(context, runner, names, error));
}

/* Each attempt at a write stores a blob of its own. A segment or an output outlasts such attempts, so only
 * its writer knows when it is a stray. */
GArray *strays_list_blobs(SchedulerContext *context, const Stored__Runner *runner, GError **error)
{
    g_autofree char *folder = layout_log(runner->tenant, runner->family, runner->id);
    g_autoptr(GArray) items = store_list(context->store, folder, error);
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; items && i < items->len; i++)
        if (g_str_has_suffix(g_array_index(items, StoreItem, i).key, ".blob"))
            g_hash_table_add(names, g_strdup(g_array_index(items, StoreItem, i).key));
    if (!items || !keep_strays(context, runner, names, error))
        return NULL;
    for (guint i = items->len; i--;)
        if (!g_hash_table_contains(names, g_array_index(items, StoreItem, i).key))
            g_array_remove_index_fast(items, i);
    return g_steal_pointer(&items);
}

/* ---- Deleting in the background */

/* What waits to be deleted for one runner. A tenant's are worked off in turn, by one coroutine. */
typedef struct {
    SchedulerContext *context;
    Arena *arena;
    Stored__Runner runner; /* Only the fields that lead to its keys. */
    GHashTable *unused, *doubtful;
} Cleanup;

static gboolean delete_all(Store *store, GHashTable *names, GError **error)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, names);
    for (void *name; g_hash_table_iter_next(&iterator, &name, NULL); g_hash_table_iter_remove(&iterator))
        if (!store_delete(store, name, error))
            return FALSE;
    return TRUE;
}

static void clean_up(const Cleanup *cleanup)
{
    const SchedulerContext *context = cleanup->context;
    for (int64_t delay_ms = 100;; coro_back_off(&delay_ms, LONGEST_PAUSE_MS)) {
        g_autoptr(GError) error = NULL;
        if (delete_all(context->store, cleanup->unused, &error) &&
            keep_strays(context, &cleanup->runner, cleanup->doubtful, &error) &&
            delete_all(context->store, cleanup->doubtful, &error))
            return;
        /* The second code is that of a scan which a compaction has overtaken. */
        if (!error_is_transient(error) &&
            !(error_is(error, ERR_PRECONDITION) && delay_ms < LONGEST_PAUSE_MS)) {
            log_runner(warning, cleanup->runner.name, "delete unused objects: %s", error->message);
            return;
        }
    }
}

static void keep_cleaning(void *arg)
{
    TenantCounters *counters = arg;
    for (Cleanup *cleanup; (cleanup = g_queue_pop_head(&counters->cleanups));) {
        clean_up(cleanup);
        g_hash_table_unref(cleanup->unused);
        g_hash_table_unref(cleanup->doubtful);
        arena_free(cleanup->arena);
    }
    counters->is_cleaning = FALSE;
}

/* NULL if too many wait. */
static Cleanup *obtain_cleanup(SchedulerContext *context, const Stored__Runner *runner)
{
    TenantCounters *counters = tenant_counters_of(context, runner->tenant);
    for (const GList *link = counters->cleanups.tail; link; link = link->prev)
        if (g_str_equal(((Cleanup *)link->data)->runner.id, runner->id))
            return link->data;
    if (counters->cleanups.length == LIMIT_WAITING)
        return NULL;
    Arena *arena = arena_new();
    Cleanup *cleanup = arena_alloc(arena, sizeof *cleanup);
    *cleanup = (Cleanup){ .context = context,
                          .arena = arena,
                          .runner = STORED__RUNNER__INIT,
                          .unused = g_hash_table_new(g_str_hash, g_str_equal),
                          .doubtful = g_hash_table_new(g_str_hash, g_str_equal) };
    cleanup->runner.tenant = arena_strdup(arena, runner->tenant);
    cleanup->runner.name = arena_strdup(arena, runner->name);
    cleanup->runner.id = arena_strdup(arena, runner->id);
    g_queue_push_tail(&counters->cleanups, cleanup);
    if (!counters->is_cleaning)
        coro_spawn(keep_cleaning, counters);
    counters->is_cleaning = TRUE;
    return cleanup;
}

static void delete_later(const WriteObjects *objects, const GPtrArray *names)
{
    Cleanup *cleanup = names ? obtain_cleanup(objects->context, objects->runner) : NULL;
    if (!cleanup)
        return;
    GHashTable *set = objects->outcome == WRITE_IN_DOUBT ? cleanup->doubtful : cleanup->unused;
    for (guint i = 0; i < names->len && g_hash_table_size(set) < LIMIT_WAITING; i++)
        g_hash_table_add(set, arena_strdup(cleanup->arena, names->pdata[i]));
}

WriteOutcome write_outcome_of(const GError *error)
{
    if (!error)
        return WRITE_MADE;
    return error_is(error, ERR_ABORTED) || error_is(error, ERR_NOT_FOUND) ? WRITE_NOT_MADE : WRITE_IN_DOUBT;
}

static void note(GPtrArray **names, const char *name)
{
    if (!*names)
        *names = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(*names, g_strdup(name));
}

void write_objects_note_stored(WriteObjects *objects, const char *name)
{
    note(&objects->stored, name);
}

void write_objects_note_spent(WriteObjects *objects, const char *name)
{
    note(&objects->spent, name);
}

void write_objects_clear(WriteObjects *objects)
{
    if (objects->outcome != WRITE_MADE)
        delete_later(objects, objects->stored);
    if (objects->outcome != WRITE_NOT_MADE)
        delete_later(objects, objects->spent);
    g_clear_pointer(&objects->stored, g_ptr_array_unref);
    g_clear_pointer(&objects->spent, g_ptr_array_unref);
}
