#include "scheduler/state/runners/lifecycle_log.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/metrics/metrics.h"
#include "scheduler/etcd/mirror.h"

#define LIMIT_DETAIL_BYTES 512
#define PAGE_EVENTS 500
/* Within etcd's 128 operations, and above the events of one revision. */
#define TRIMMED_AT_ONCE 120

typedef struct {
    int64_t revision;
    char *key;
    GBytes *value;
} Item;

struct LifecycleLog {
    Etcd *etcd;
    GTree *items; /* By revision, then by key. */
    int64_t trimmed, trim_revision;
    Cond grown;
};

static Metric written = { .type = METRIC_COUNTER,
                          .name = "torpor_lifecycle_events_total",
                          .help = "Lifecycle events that this scheduler has written.",
                          .labels = { "kind" } };

static int compare_items(const void *left, const void *right, void *unused)
{
    const Item *a = left, *b = right;
    return a->revision != b->revision ? (a->revision > b->revision) - (a->revision < b->revision)
                                      : strcmp(a->key, b->key);
}

static void free_item(void *arg)
{
    g_autofree Item *item = arg;
    g_free(item->key);
    g_bytes_unref(item->value);
}

static GTreeNode *first_after(const LifecycleLog *lifecycle_log, int64_t revision)
{
    return g_tree_upper_bound(lifecycle_log->items, &(Item){ .revision = revision, .key = "\x7f" });
}

static void reset(void *arg, int64_t revision)
{
    g_tree_remove_all(((LifecycleLog *)arg)->items);
}

static void note_trim(LifecycleLog *lifecycle_log, const EtcdPair *pair)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    const Stored__LifecycleTrim *trim = etcd_decode(pair, &stored__lifecycle_trim__descriptor, arena, &error);
    if (!trim) {
        log_error("%s", error->message);
        return;
    }
    lifecycle_log->trimmed = trim->revision;
    lifecycle_log->trim_revision = pair->revision;
    for (GTreeNode *first; (first = g_tree_node_first(lifecycle_log->items)) &&
                           ((Item *)g_tree_node_key(first))->revision <= trim->revision;)
        g_tree_remove(lifecycle_log->items, g_tree_node_key(first));
}

static void change(void *arg, const EtcdPair *pair)
{
    LifecycleLog *lifecycle_log = arg;
    if (!pair->value.len)
        return;
    if (g_str_equal(pair->key, KEY_LIFECYCLE_TRIM)) {
        note_trim(lifecycle_log, pair);
        return;
    }
    Item item = { .revision = pair->revision,
                  .key = g_strdup(pair->key),
                  .value = g_bytes_new(pair->value.data, pair->value.len) };
    g_tree_insert(lifecycle_log->items, g_memdup2(&item, sizeof item), NULL);
    cond_broadcast(&lifecycle_log->grown);
}

LifecycleLog *lifecycle_log_follow(Etcd *etcd)
{
    LifecycleLog *lifecycle_log = g_new0(LifecycleLog, 1);
    *lifecycle_log =
        (LifecycleLog){ .etcd = etcd, .items = g_tree_new_full(compare_items, NULL, free_item, NULL) };
    /* An alert on the rise of a counter misses its first sample. */
    for (unsigned i = 1; i < api__lifecycle_kind__descriptor.n_values; i++)
        metric_add(
            &written, 0,
            enum_word(&api__lifecycle_kind__descriptor, api__lifecycle_kind__descriptor.values[i].value));
    mirror_start(etcd, &(Mirror){ .prefix = KEYS_LIFECYCLE,
                                  .changes_only = FALSE,
                                  .reset = reset,
                                  .changed = change,
                                  .context = lifecycle_log });
    return lifecycle_log;
}

void lifecycle_log_add(Txn *txn, const char *tenant, Api__LifecycleEvent event)
{
    if (!event.kind)
        return;
    g_autoptr(Arena) arena = arena_new();
    event.time_us = g_get_real_time();
    event.detail = arena_take(arena, text_cut(event.detail, LIMIT_DETAIL_BYTES));
    Stored__LifecycleEvent record = STORED__LIFECYCLE_EVENT__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    record.event = &event;
    txn_put(txn,
            arena_printf(arena, "%s-%s", key_numbered(arena, KEYS_LIFECYCLE, event.time_us),
                         *event.runner_id ? event.runner_id : event.node),
            &record, 0);
}

void lifecycle_log_count(Api__LifecycleKind kind)
{
    if (kind)
        metric_add(&written, 1, enum_word(&api__lifecycle_kind__descriptor, kind));
}

GPtrArray *lifecycle_log_read(const LifecycleLog *lifecycle_log, const char *tenant, int64_t *cursor,
                              Arena *arena, GError **error)
{
    if (*cursor && *cursor < lifecycle_log->trimmed) {
        error_set(error, ERR_PRECONDITION,
                  "events after that cursor are no longer kept; start again without one");
        return NULL;
    }
    g_autoptr(GPtrArray) events = g_ptr_array_new();
    size_t seen = 0;
    for (GTreeNode *at = first_after(lifecycle_log, *cursor); at; at = g_tree_node_next(at), seen++) {
        const Item *item = g_tree_node_key(at);
        if (seen >= PAGE_EVENTS && item->revision != *cursor)
            break;
        const Stored__LifecycleEvent *record =
            etcd_decode(&(EtcdPair){ .key = item->key, .value = binary_from_bytes(item->value) },
                        &stored__lifecycle_event__descriptor, arena, error);
        if (!record)
            return NULL;
        if (!*record->tenant || g_str_equal(record->tenant, tenant))
            g_ptr_array_add(events, record->event);
        *cursor = item->revision;
    }
    return g_steal_pointer(&events);
}

Cond *lifecycle_log_grown(LifecycleLog *lifecycle_log)
{
    return &lifecycle_log->grown;
}

/* Events go by whole revisions, since a cursor is one. Sets *excess to zero if no more can go. */
static gboolean trim_once(const LifecycleLog *lifecycle_log, Stored__LifecycleTrim *trim,
                          int64_t *trim_revision, size_t *excess, GError **error)
{
    const Item *items[TRIMMED_AT_ONCE];
    size_t count = 0;
    GTreeNode *at = first_after(lifecycle_log, trim->revision);
    for (; at && count < MIN(*excess, TRIMMED_AT_ONCE); at = g_tree_node_next(at))
        items[count++] = g_tree_node_key(at);
    while (at && count && items[count - 1]->revision == ((Item *)g_tree_node_key(at))->revision)
        count--;
    if (!count) {
        *excess = 0;
        return TRUE;
    }
    g_autoptr(Txn) txn = txn_new();
    for (size_t i = 0; i < count; i++)
        txn_delete(txn, items[i]->key, NULL);
    trim->revision = items[count - 1]->revision;
    txn_require(txn, KEY_LIFECYCLE_TRIM, *trim_revision);
    txn_put(txn, KEY_LIFECYCLE_TRIM, trim, 0);
    *excess -= count;
    return (*trim_revision = txn_commit(txn, lifecycle_log->etcd, error)) != 0;
}

gboolean lifecycle_log_trim(const LifecycleLog *lifecycle_log, size_t keep, GError **error)
{
    Stored__LifecycleTrim trim = STORED__LIFECYCLE_TRIM__INIT;
    trim.version = FORMAT_VERSION;
    trim.revision = lifecycle_log->trimmed;
    int64_t trim_revision = lifecycle_log->trim_revision;
    size_t count = g_tree_nnodes(lifecycle_log->items), excess = count - MIN(count, keep);
    while (excess)
        if (!trim_once(lifecycle_log, &trim, &trim_revision, &excess, error))
            return FALSE;
    return TRUE;
}
