#include "scheduler/state/chronicle.h"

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

struct Chronicle {
    Etcd *etcd;
    GTree *items; /* By revision, then by key. */
    int64_t trimmed, trim_revision;
    Cond grown;
};

static Metric written = { METRIC_COUNTER,
                          "torpor_lifecycle_events_total",
                          "Lifecycle events that this scheduler has written.",
                          { "kind" } };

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

static GTreeNode *first_after(const Chronicle *chronicle, int64_t revision)
{
    return g_tree_upper_bound(chronicle->items, &(Item){ revision, "\x7f" });
}

static void reset(void *arg, int64_t revision)
{
    g_tree_remove_all(((Chronicle *)arg)->items);
}

static void note_trim(Chronicle *chronicle, const EtcdPair *pair)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    const Stored__LifecycleTrim *trim = etcd_decode(pair, &stored__lifecycle_trim__descriptor, arena, &error);
    if (!trim) {
        log_error("%s", error->message);
        return;
    }
    chronicle->trimmed = trim->revision;
    chronicle->trim_revision = pair->revision;
    for (GTreeNode *first; (first = g_tree_node_first(chronicle->items)) &&
                           ((Item *)g_tree_node_key(first))->revision <= trim->revision;)
        g_tree_remove(chronicle->items, g_tree_node_key(first));
}

static void change(void *arg, const EtcdPair *pair)
{
    Chronicle *chronicle = arg;
    if (!pair->value.len)
        return;
    if (g_str_equal(pair->key, KEY_LIFECYCLE_TRIM)) {
        note_trim(chronicle, pair);
        return;
    }
    Item item = { pair->revision, g_strdup(pair->key), g_bytes_new(pair->value.data, pair->value.len) };
    g_tree_insert(chronicle->items, g_memdup2(&item, sizeof item), NULL);
    cond_broadcast(&chronicle->grown);
}

Chronicle *chronicle_follow(Etcd *etcd)
{
    Chronicle *chronicle = g_new0(Chronicle, 1);
    *chronicle = (Chronicle){ etcd, g_tree_new_full(compare_items, NULL, free_item, NULL) };
    /* An alert on the rise of a counter misses its first sample. */
    for (unsigned i = 1; i < api__lifecycle_kind__descriptor.n_values; i++)
        metric_add(
            &written, 0,
            enum_word(&api__lifecycle_kind__descriptor, api__lifecycle_kind__descriptor.values[i].value));
    mirror_start(etcd, &(Mirror){ KEYS_LIFECYCLE, FALSE, reset, change, chronicle });
    return chronicle;
}

void chronicle_add(Txn *txn, const char *tenant, Api__LifecycleEvent event)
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

void chronicle_count(Api__LifecycleKind kind)
{
    if (kind)
        metric_add(&written, 1, enum_word(&api__lifecycle_kind__descriptor, kind));
}

GPtrArray *chronicle_read(const Chronicle *chronicle, const char *tenant, int64_t *cursor, Arena *arena,
                          GError **error)
{
    if (*cursor && *cursor < chronicle->trimmed) {
        error_set(error, ERR_PRECONDITION,
                  "events after that cursor are no longer kept; start again without one");
        return NULL;
    }
    g_autoptr(GPtrArray) events = g_ptr_array_new();
    size_t seen = 0;
    for (GTreeNode *at = first_after(chronicle, *cursor); at; at = g_tree_node_next(at), seen++) {
        const Item *item = g_tree_node_key(at);
        if (seen >= PAGE_EVENTS && item->revision != *cursor)
            break;
        const Stored__LifecycleEvent *record =
            etcd_decode(&(EtcdPair){ item->key, binary_from_bytes(item->value) },
                        &stored__lifecycle_event__descriptor, arena, error);
        if (!record)
            return NULL;
        if (!*record->tenant || g_str_equal(record->tenant, tenant))
            g_ptr_array_add(events, record->event);
        *cursor = item->revision;
    }
    return g_steal_pointer(&events);
}

Cond *chronicle_grown(Chronicle *chronicle)
{
    return &chronicle->grown;
}

/* Events go by whole revisions, since a cursor is one. FALSE with no error if none is to go. */
static gboolean trim_once(const Chronicle *chronicle, Stored__LifecycleTrim *trim, int64_t *trim_revision,
                          size_t *excess, GError **error)
{
    const Item *items[TRIMMED_AT_ONCE];
    size_t count = 0;
    GTreeNode *at = first_after(chronicle, trim->revision);
    for (; at && count < MIN(*excess, TRIMMED_AT_ONCE); at = g_tree_node_next(at))
        items[count++] = g_tree_node_key(at);
    while (at && count && items[count - 1]->revision == ((Item *)g_tree_node_key(at))->revision)
        count--;
    if (!count)
        return FALSE;
    g_autoptr(Txn) txn = txn_new();
    for (size_t i = 0; i < count; i++)
        txn_delete(txn, items[i]->key, NULL);
    trim->revision = items[count - 1]->revision;
    txn_require(txn, KEY_LIFECYCLE_TRIM, *trim_revision);
    txn_put(txn, KEY_LIFECYCLE_TRIM, trim, 0);
    *excess -= count;
    return (*trim_revision = txn_commit(txn, chronicle->etcd, error)) != 0;
}

gboolean chronicle_trim(const Chronicle *chronicle, size_t keep, GError **error)
{
    Stored__LifecycleTrim trim = STORED__LIFECYCLE_TRIM__INIT;
    trim.version = FORMAT_VERSION;
    trim.revision = chronicle->trimmed;
    int64_t trim_revision = chronicle->trim_revision;
    size_t count = g_tree_nnodes(chronicle->items), excess = count - MIN(count, keep);
    while (trim_once(chronicle, &trim, &trim_revision, &excess, error))
        ;
    return !*error;
}
