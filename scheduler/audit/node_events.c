/* Accepts a node's audit events only for runners that are on that node, or have just left it. */
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/audit/audit_log.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/indexes.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define FLUSH_TIMEOUT_MS 10000
#define NODES_AT_ONCE 32
#define DELETES_AT_ONCE 8

typedef struct {
    SchedulerContext *context;
    const char *node, *tenant;
    GHashTable *known_runners; /* Whether each runner, by ID/NAME, is the node's. */
} NodeBatch;

/* Sets *is_own to whether the runner is on the reporting node, or has just left it. */
static gboolean check_own(const NodeBatch *node_batch, const char *name, const char *id, gboolean *is_own,
                          GError **error)
{
    g_autofree char *key = g_strconcat(id, "/", name, NULL);
    void *known = NULL;
    if (g_hash_table_lookup_extended(node_batch->known_runners, key, NULL, &known)) {
        *is_own = known != NULL;
        return TRUE;
    }
    if (!indexes_has_been_on(node_batch->context, node_batch->node, node_batch->tenant, name, id, is_own,
                             error))
        return FALSE;
    g_hash_table_insert(node_batch->known_runners, g_steal_pointer(&key),
                        *is_own ? (void *)node_batch : NULL);
    return TRUE;
}

gboolean audit_log_append_from(SchedulerContext *context, const char *node, Stored__AuditBatch *batch,
                               GError **error)
{
    if (!name_check("tenant", batch->tenant, error))
        return FALSE;
    g_autoptr(GHashTable) known_runners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    NodeBatch node_batch = {
        .context = context, .node = node, .tenant = batch->tenant, .known_runners = known_runners
    };
    size_t events = 0, sums = 0;
    for (size_t i = 0; i < batch->n_events; i++) {
        Api__AuditEvent *event = batch->events[i];
        event->node = (char *)node;
        gboolean is_own = FALSE;
        if (event->kind != API__AUDIT_KIND__AUDIT_KIND_API &&
            !check_own(&node_batch, event->runner, event->runner_id, &is_own, error))
            return FALSE;
        if (is_own)
            batch->events[events++] = event;
    }
    for (size_t i = 0; i < batch->n_usage; i++) {
        gboolean is_own = FALSE;
        if (!check_own(&node_batch, batch->usage[i]->runner, batch->usage[i]->runner_id, &is_own, error))
            return FALSE;
        if (is_own)
            batch->usage[sums++] = batch->usage[i];
    }
    if (events + sums < batch->n_events + batch->n_usage)
        log_node(warning, node, "%zu of its audit records are of no runner that it has had, and are left out",
                 batch->n_events + batch->n_usage - events - sums);
    batch->version = FORMAT_VERSION;
    batch->n_events = events;
    batch->n_usage = sums;
    return !(events + sums) || audit_log_append(context, batch, error);
}

/* ---- Closing the file on runners that have left */

typedef struct {
    SchedulerContext *context;
    Arena *arena;
    int64_t revision;
    GPtrArray *nodes; /* Of Departed. */
} Closing;

typedef struct {
    SchedulerContext *context;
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
        Departed departed = { .context = closing->context,
                              .node = node,
                              .keys = g_array_new(FALSE, FALSE, sizeof(EtcdPair)) };
        g_ptr_array_add(closing->nodes, last = arena_copy(closing->arena, &departed, sizeof departed));
    }
    g_array_append_val(last->keys, ((EtcdPair){ .key = arena_strdup(closing->arena, pair->key),
                                                .revision = pair->revision }));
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
    return txn_commit(txn, departed->context->etcd, &cause) || error_is(cause, ERR_ABORTED) ||
           fail_with(error, cause);
}

/* An unreachable node may still report on its former runners, until it is back or removed. A node that has
 * just come back may still be stopping them. */
static gboolean close_node(void *nodes, size_t index, GError **error)
{
    Departed *departed = ((GPtrArray *)nodes)->pdata[index];
    Fleet *fleet = departed->context->fleet;
    const Stored__Node *record = fleet_node(fleet, departed->node).record;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) silence = NULL;
    gboolean is_over = !record || record->removed ||
                       (g_get_real_time() - record->join_time_us >
                            (int64_t)departed->context->config->node_lease_ms * 1000 &&
                        fleet_call(fleet, departed->node, "FlushAudit", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                                   FLUSH_TIMEOUT_MS, arena, &silence));
    return !is_over || parallel_for(departed->keys->len, DELETES_AT_ONCE, delete_key, departed, error);
}

static void free_keys(void *departed)
{
    g_array_unref(((Departed *)departed)->keys);
}

gboolean audit_log_close_departed(SchedulerContext *context, int64_t *revision, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func(free_keys);
    Closing closing = { .context = context, .arena = arena, .revision = *revision, .nodes = nodes };
    *revision = 0;
    return etcd_scan(context->etcd, KEYS_LEFT, revision, note_key, &closing, error) &&
           parallel_for(nodes->len, NODES_AT_ONCE, close_node, nodes, error);
}
