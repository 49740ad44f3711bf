#include "scheduler/state/cluster/node_records.h"

#include "scheduler/state/retry.h"
#include "scheduler/state/runners/lifecycle_log.h"

#define ATTEMPTS 20

typedef struct {
    Etcd *etcd;
    char *const *names;
    size_t count;
    NodeFunc func;
    void *arg;
    Arena *arena;
    Stored__Node *results;
    Api__LifecycleKind *kinds;
    gboolean after_conflict;
    int64_t revision; /* A revision at which the records were as in `results`. */
} Batch;

static gboolean draft(const Batch *batch, size_t index, const char *key, const EtcdPage *page, Txn *txn,
                      GError **error)
{
    NodeChange change = { .before = NULL,
                          .revision = 0,
                          .node = STORED__NODE__INIT,
                          .txn = txn,
                          .arena = batch->arena,
                          .after_conflict = batch->after_conflict };
    if (page->count) {
        if (!(change.before = etcd_decode(page->pairs, &stored__node__descriptor, batch->arena, error)))
            return FALSE;
        change.revision = page->pairs->revision;
        change.node = *change.before;
    }
    change.node.version = FORMAT_VERSION;
    change.node.name = batch->names[index];
    if (!batch->func(&change, batch->arg, error))
        return FALSE;
    batch->results[index] = change.node;
    txn_require(txn, key, change.revision);
    if (change.remove)
        txn_delete(txn, key, NULL);
    else if (message_differs(change.before, &change.node))
        txn_put(txn, key, &change.node, 0);
    Api__LifecycleEvent event = lifecycle_event_of_node(change.before, change.remove ? NULL : &change.node);
    lifecycle_log_add(txn, "", event);
    batch->kinds[index] = event.kind;
    return TRUE;
}

static AttemptResult attempt(void *arg, gboolean after_conflict, GError **error)
{
    Batch *batch = arg;
    batch->after_conflict = after_conflict;
    EtcdRange *ranges = arena_array(batch->arena, EtcdRange, batch->count);
    EtcdPage *pages = arena_array(batch->arena, EtcdPage, batch->count);
    for (size_t i = 0; i < batch->count; i++)
        ranges[i].from = arena_printf(batch->arena, KEYS_NODES "%s", batch->names[i]);
    if (!etcd_read(batch->etcd, ranges, batch->count, batch->arena, pages, error))
        return ATTEMPT_FAILED;

    g_autoptr(Txn) txn = txn_new();
    int64_t newest = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (!draft(batch, i, ranges[i].from, &pages[i], txn, error))
            return ATTEMPT_FAILED;
        newest = MAX(newest, pages[i].count ? pages[i].pairs->revision : 0);
    }

    g_autoptr(GError) commit_error = NULL;
    batch->revision = txn_has_writes(txn) ? txn_commit(txn, batch->etcd, &commit_error) : newest;
    for (size_t i = 0; i < batch->count && !commit_error; i++)
        lifecycle_log_count(batch->kinds[i]);
    return attempt_result_of_commit(commit_error, error);
}

Stored__Node *node_records_change(const SchedulerContext *context, char *const *names, size_t count,
                                  NodeFunc func, void *arg, int64_t *revision, Arena *arena, GError **error)
{
    Batch batch = { .etcd = context->etcd,
                    .names = names,
                    .count = count,
                    .func = func,
                    .arg = arg,
                    .arena = arena,
                    .results = arena_array(arena, Stored__Node, count),
                    .kinds = arena_array(arena, Api__LifecycleKind, count) };
    RetryPolicy policy = { .kind = "node", .name = names[0], .max_attempts = ATTEMPTS };
    if (!read_modify_write(policy, attempt, &batch, error))
        return NULL;
    *revision = batch.revision;
    return batch.results;
}

gboolean node_record_change(const SchedulerContext *context, const char *name, NodeFunc func, void *arg,
                            GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    char *own = arena_strdup(arena, name);
    return node_records_change(context, &own, 1, func, arg, &(int64_t){ 0 }, arena, error) != NULL;
}

gboolean node_record_check_listed(const Stored__Node *record, const char *name, GError **error)
{
    return (record && !record->removed) || fail(error, ERR_NOT_FOUND, "there is no node \"%s\"", name);
}

const Stored__Node *node_record_read(const SchedulerContext *context, const char *name, Arena *arena,
                                     GError **error)
{
    const Stored__Node *record = etcd_get(context->etcd, arena_printf(arena, KEYS_NODES "%s", name),
                                          &stored__node__descriptor, arena, error);
    return !*error && node_record_check_listed(record, name, error) ? record : NULL;
}

typedef struct {
    const char *node;
    size_t runners;
} RunnerCount;

static gboolean count_runner(void *arg, const EtcdPair *pair, GError **error)
{
    RunnerCount *count = arg;
    g_autoptr(Arena) arena = arena_new();
    const Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    if (!runner)
        return FALSE;
    count->runners += g_str_equal(runner->node, count->node);
    return TRUE;
}

gboolean node_check_empty(const SchedulerContext *context, const char *name, gboolean *is_empty,
                          GError **error)
{
    RunnerCount count = { .node = name };
    int64_t revision = 0;
    if (!etcd_scan(context->etcd, KEYS_ACTIVE, &revision, count_runner, &count, error))
        return FALSE;
    *is_empty = count.runners == 0;
    return TRUE;
}
