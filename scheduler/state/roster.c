#include "scheduler/state/roster.h"

#include "scheduler/state/chronicle.h"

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
} Batch;

static gboolean draft(const Batch *batch, size_t index, const char *key, const EtcdPage *page, Txn *txn,
                      GError **error)
{
    NodeChange change = { NULL, 0, STORED__NODE__INIT, txn, batch->arena, batch->after_conflict };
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
    Api__LifecycleEvent event = happening_of_node(change.before, change.remove ? NULL : &change.node);
    chronicle_add(txn, "", event);
    batch->kinds[index] = event.kind;
    return TRUE;
}

/* Zero with no error if another write came first. */
static int64_t attempt(const Batch *batch, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    EtcdRange *ranges = arena_array(batch->arena, EtcdRange, batch->count);
    EtcdPage *pages = arena_array(batch->arena, EtcdPage, batch->count);
    for (size_t i = 0; i < batch->count; i++)
        ranges[i].from = arena_printf(batch->arena, KEYS_NODES "%s", batch->names[i]);
    if (!etcd_read(batch->etcd, ranges, batch->count, batch->arena, pages, error))
        return 0;
    int64_t newest = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (!draft(batch, i, ranges[i].from, &pages[i], txn, error))
            return 0;
        newest = MAX(newest, pages[i].count ? pages[i].pairs->revision : 0);
    }
    int64_t revision = txn_has_writes(txn) ? txn_commit(txn, batch->etcd, error) : newest;
    for (size_t i = 0; i < batch->count && revision; i++)
        chronicle_count(batch->kinds[i]);
    if (error_is(*error, ERR_ABORTED))
        g_clear_error(error);
    return revision;
}

Stored__Node *roster_change_all(const Region *region, char *const *names, size_t count, NodeFunc func,
                                void *arg, int64_t *revision, Arena *arena, GError **error)
{
    Batch batch = { region->etcd,
                    names,
                    count,
                    func,
                    arg,
                    arena,
                    arena_array(arena, Stored__Node, count),
                    arena_array(arena, Api__LifecycleKind, count) };
    for (int i = 0; i < ATTEMPTS && !*error; i++, batch.after_conflict = TRUE)
        if ((*revision = attempt(&batch, error)))
            return batch.results;
    if (!*error)
        error_set(error, ERR_UNAVAILABLE, "node %s is changing too fast to be written", names[0]);
    return NULL;
}

gboolean roster_change(const Region *region, const char *name, NodeFunc func, void *arg, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    char *own = arena_strdup(arena, name);
    return roster_change_all(region, &own, 1, func, arg, &(int64_t){ 0 }, arena, error) != NULL;
}

gboolean roster_check_listed(const Stored__Node *record, const char *name, GError **error)
{
    return (record && !record->removed) || fail(error, ERR_NOT_FOUND, "there is no node \"%s\"", name);
}

const Stored__Node *roster_read(const Region *region, const char *name, Arena *arena, GError **error)
{
    const Stored__Node *record = etcd_get(region->etcd, arena_printf(arena, KEYS_NODES "%s", name),
                                          &stored__node__descriptor, arena, error);
    return !*error && roster_check_listed(record, name, error) ? record : NULL;
}

static gboolean is_elsewhere(void *name, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    return runner && !g_str_equal(runner->node, name);
}

gboolean roster_is_empty(const Region *region, const char *name, GError **error)
{
    return etcd_scan(region->etcd, KEYS_ACTIVE, &(int64_t){ 0 }, is_elsewhere, (void *)name, error);
}
