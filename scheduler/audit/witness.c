/* A node's word counts only for its own runners. */
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/audit/trail.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/pointers.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define FLUSH_TIMEOUT_MS 10000
#define NODES_AT_ONCE 32
#define DELETES_AT_ONCE 8

typedef struct {
    Region *region;
    const char *node, *tenant;
    GHashTable *verdicts; /* By ID/NAME. */
} Hearing;

static gboolean is_own(const Hearing *hearing, const char *name, const char *id, GError **error)
{
    g_autofree char *key = g_strconcat(id, "/", name, NULL);
    void *verdict = NULL;
    if (g_hash_table_lookup_extended(hearing->verdicts, key, NULL, &verdict))
        return verdict != NULL;
    gboolean is_so = pointers_has_been_on(hearing->region, hearing->node, hearing->tenant, name, id, error);
    g_hash_table_insert(hearing->verdicts, g_steal_pointer(&key), is_so ? (void *)hearing : NULL);
    return is_so;
}

gboolean trail_append_from(Region *region, const char *node, Stored__AuditBatch *batch, GError **error)
{
    if (!name_check("tenant", batch->tenant, error))
        return FALSE;
    g_autoptr(GHashTable) verdicts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Hearing hearing = { region, node, batch->tenant, verdicts };
    size_t events = 0, sums = 0;
    for (size_t i = 0; i < batch->n_events && !*error; i++) {
        Api__AuditEvent *event = batch->events[i];
        event->node = (char *)node;
        if (event->kind != API__AUDIT_KIND__AUDIT_KIND_API &&
            is_own(&hearing, event->runner, event->runner_id, error))
            batch->events[events++] = event;
    }
    for (size_t i = 0; i < batch->n_usage && !*error; i++)
        if (is_own(&hearing, batch->usage[i]->runner, batch->usage[i]->runner_id, error))
            batch->usage[sums++] = batch->usage[i];
    if (*error)
        return FALSE;
    if (events + sums < batch->n_events + batch->n_usage)
        log_node(warning, node, "%zu of its audit records are of no runner that it has had, and are left out",
                 batch->n_events + batch->n_usage - events - sums);
    batch->version = FORMAT_VERSION;
    batch->n_events = events;
    batch->n_usage = sums;
    return !(events + sums) || trail_append(region, batch, error);
}

/* ---- Closing the file on runners that have left */

typedef struct {
    Region *region;
    Arena *arena;
    int64_t revision;
    GPtrArray *nodes; /* Of Departed. */
} Closing;

typedef struct {
    Region *region;
    char *node;
    GArray *keys; /* Of EtcdPair. */
} Departed;

static gboolean note_key(void *arg, const EtcdPair *pair, GError **error)
{
    const Closing *closing = arg;
    if (pair->revision > closing->revision)
        return TRUE;
    const char *rest = pair->key + strlen(KEYS_LEFT);
    char *node = arena_printf(closing->arena, "%.*s", (int)strcspn(rest, "/"), rest);
    Departed *last = closing->nodes->len ? closing->nodes->pdata[closing->nodes->len - 1] : NULL;
    if (!last || !g_str_equal(last->node, node)) {
        Departed departed = { closing->region, node, g_array_new(FALSE, FALSE, sizeof(EtcdPair)) };
        g_ptr_array_add(closing->nodes, last = arena_copy(closing->arena, &departed, sizeof departed));
    }
    g_array_append_val(last->keys,
                       ((EtcdPair){ arena_strdup(closing->arena, pair->key), .revision = pair->revision }));
    return TRUE;
}

static gboolean delete_key(void *arg, size_t index, GError **error)
{
    const Departed *departed = arg;
    const EtcdPair *pair = &g_array_index(departed->keys, EtcdPair, index);
    g_autoptr(Txn) txn = txn_new();
    g_autoptr(GError) cause = NULL;
    txn_require(txn, pair->key, pair->revision);
    txn_delete(txn, pair->key, NULL);
    return txn_commit(txn, departed->region->etcd, &cause) || error_is(cause, ERR_ABORTED) ||
           fail_with(error, cause);
}

/* A node that is away keeps its say until it is back, or removed. One that has just come back may still be
 * ending them. */
static gboolean close_node(void *nodes, size_t index, GError **error)
{
    Departed *departed = ((GPtrArray *)nodes)->pdata[index];
    Fleet *fleet = departed->region->fleet;
    const Stored__Node *record = fleet_member(fleet, departed->node).record;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) silence = NULL;
    gboolean is_over =
        !record || record->removed ||
        (g_get_real_time() - record->join_time_us > (int64_t)departed->region->config->node_lease_ms * 1000 &&
         fleet_call(fleet, departed->node, "FlushAudit", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                    FLUSH_TIMEOUT_MS, arena, &silence));
    return !is_over || parallel_for(departed->keys->len, DELETES_AT_ONCE, delete_key, departed, error);
}

static void free_keys(void *departed)
{
    g_array_unref(((Departed *)departed)->keys);
}

gboolean trail_close_departed(Region *region, int64_t *revision, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func(free_keys);
    Closing closing = { region, arena, *revision, nodes };
    *revision = 0;
    return etcd_scan(region->etcd, KEYS_LEFT, revision, note_key, &closing, error) &&
           parallel_for(nodes->len, NODES_AT_ONCE, close_node, nodes, error);
}
