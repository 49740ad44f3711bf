#include "scheduler/control/reports/heartbeat.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reconciler/transition.h"
#include "scheduler/core/fence.h"
#include "scheduler/state/cluster/continuity.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/cluster/node_records.h"

#define PARALLEL_READS 16
#define LIMIT_DESCRIPTION_BYTES 12288

typedef struct {
    SchedulerContext *context;
    const char *node;
    const Cluster__HeartbeatRequest *request;
    Cluster__HeartbeatResponse *response;
    Arena *arena;
    const char *alive_key;
    int64_t alive_revision;
} Heartbeat;

gboolean instance_check(const Cluster__Instance *instance, GError **error)
{
    if (!instance)
        return fail(error, ERR_INVALID, "the request names no instance");
    return name_check("tenant", instance->tenant, error) && name_check("runner", instance->name, error);
}

/* A removed node stays removed, even if its record has gone, until its agent starts again. A node that
 * returns before all its runners have been recovered keeps the rest. */
static void update_removed(const Heartbeat *heartbeat, NodeChange *change)
{
    Stored__Node *node = &change->node;
    gboolean has_started = !heartbeat->request->lease;
    if (!change->before || (node->removed && has_started))
        node->removed = node->cordoned = !has_started;
    else if (fleet_node(heartbeat->context->fleet, heartbeat->node).placed.of[LOAD_RUNNERS])
        node->removed = FALSE;
}

/* Writing the record also stops any recovery that is about to rely on the node's loss. */
static gboolean register_node(NodeChange *change, void *arg, GError **error)
{
    const Heartbeat *heartbeat = arg;
    const Stored__Node *told = heartbeat->request->node;
    Stored__Node *node = &change->node;
    node->address = told->address;
    node->pool = told->pool;
    node->cpus = told->cpus;
    node->memory_bytes = told->memory_bytes;
    node->capacity = told->capacity;
    node->limit = told->limit;
    node->labels = told->labels;
    node->n_labels = told->n_labels;
    node->health = told->health;
    node->lost = FALSE;
    update_removed(heartbeat, change);
    node->join_time_us = MAX(g_get_real_time(), node->join_time_us + 1);
    Stored__Lease alive = STORED__LEASE__INIT;
    alive.version = FORMAT_VERSION;
    alive.holder = node->name;
    alive.id = heartbeat->response->lease;
    txn_require(change->txn, heartbeat->alive_key, heartbeat->alive_revision);
    if (!heartbeat->alive_revision)
        txn_put(change->txn, heartbeat->alive_key, &alive, alive.id);
    return !change->after_conflict || fail(error, ERR_UNAVAILABLE, "another write for the node came first");
}

/* The node's key keeps its first lease. If a late request gave it another, the node would go on renewing a
 * lease that no longer keeps it alive. */
static gboolean obtain_lease(Heartbeat *heartbeat, GError **error)
{
    Etcd *etcd = heartbeat->context->etcd;
    heartbeat->alive_key = arena_printf(heartbeat->arena, KEYS_ALIVE "%s", heartbeat->node);
    const Stored__Lease *alive =
        etcd_get_with_revision(etcd, heartbeat->alive_key, &stored__lease__descriptor,
                               &heartbeat->alive_revision, heartbeat->arena, error);
    if (!alive)
        return !*error && (heartbeat->response->lease =
                               etcd_lease_grant(etcd, heartbeat->response->lease_ms / 1000, error));
    heartbeat->response->lease = alive->id;
    if (!etcd_lease_renew(etcd, alive->id, error))
        error_recode(error, ERR_UNAVAILABLE);
    return !*error;
}

static gboolean lease_and_register(Heartbeat *heartbeat, GError **error)
{
    const Stored__Node *told = heartbeat->request->node;
    if (!name_check("pool", told->pool, error) || !obtain_lease(heartbeat, error) ||
        !node_record_change(heartbeat->context, heartbeat->node, register_node, heartbeat, error))
        return FALSE;
    log_node(info, heartbeat->node, "it is ready");
    return TRUE;
}

static gboolean keep_lease(Heartbeat *heartbeat, GError **error)
{
    g_autoptr(GError) cause = NULL;
    heartbeat->response->lease = heartbeat->request->lease;
    if (heartbeat->request->lease &&
        etcd_lease_renew(heartbeat->context->etcd, heartbeat->request->lease, &cause))
        return TRUE;
    return !cause || error_is(cause, ERR_NOT_FOUND) ? lease_and_register(heartbeat, error)
                                                    : fail_with(error, cause);
}

static gboolean take_health(NodeChange *change, void *health, GError **error)
{
    change->node.health = health;
    return change->before || fail(error, ERR_ABORTED, "the node has been removed");
}

/* A node keeps its lease even if this cannot be written. */
static void note_health(const Heartbeat *heartbeat)
{
    const Stored__Node *record = fleet_node(heartbeat->context->fleet, heartbeat->node).record;
    Stored__NodeHealth *health = heartbeat->request->node->health;
    g_autoptr(GError) error = NULL;
    if (record && health && heartbeat->response->lease == heartbeat->request->lease &&
        message_differs(record->health, health) &&
        !node_record_change(heartbeat->context, heartbeat->node, take_health, health, &error))
        log_node(warning, heartbeat->node, "record its health: %s", error->message);
}

/* *view stays NULL if that runner is gone. */
static gboolean read_runner(RunnerHandle *handle, const char *id, RunnerView **view, GError **error)
{
    g_autoptr(GError) cause = NULL;
    *view = runner_read(handle, &cause);
    if (*view && !g_str_equal((*view)->runner->id, id))
        g_clear_pointer(view, view_release);
    return !cause || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

/* The cache lags. While the node's lease is unbroken, that only delays the end of an instance that is fenced
 * off anyway. After a break the node is about to thaw its instances, so etcd is asked. */
static gboolean is_as_mirrored(const Heartbeat *heartbeat, const Cluster__Instance *instance)
{
    const ActiveRunner *active =
        fleet_find_active(heartbeat->context->fleet, instance->tenant, instance->name);
    return heartbeat->response->lease == heartbeat->request->lease && active &&
           g_str_equal(active->id, instance->id) && active->epoch == instance->epoch &&
           active->egress_version <= instance->egress_version && g_str_equal(active->node, heartbeat->node);
}

static gboolean are_all_as_mirrored(const Heartbeat *heartbeat)
{
    const Cluster__HeartbeatRequest *request = heartbeat->request;
    for (size_t i = 0; i < request->n_instances; i++)
        if (!is_as_mirrored(heartbeat, request->instances[i]))
            return FALSE;
    return request->n_instances ==
           fleet_node(heartbeat->context->fleet, heartbeat->node).placed.of[LOAD_RUNNERS];
}

/* Tells the node that the instance is stale. `runner` is NULL if etcd does not have it. After a restore of
 * etcd, the node's epochs may be from another history. */
static void report_stale(const Heartbeat *heartbeat, Cluster__Instance *instance,
                         const Stored__Runner *runner)
{
    const Stored__Identity *seen = heartbeat->request->identity;
    message_append(heartbeat->arena, heartbeat->response, stale, instance);
    if (!runner || runner->epoch < instance->epoch ||
        (seen && seen->generation != heartbeat->response->identity->generation))
        message_append(heartbeat->arena, heartbeat->response, unknown, instance);
    else
        instance->abandoned_epoch = runner->abandoned_epoch;
}

static gboolean check_listed(void *arg, size_t index, GError **error)
{
    const Heartbeat *heartbeat = arg;
    Cluster__Instance *instance = heartbeat->request->instances[index];
    if (!instance_check(instance, error))
        return FALSE;
    if (is_as_mirrored(heartbeat, instance))
        return TRUE;
    g_autoptr(RunnerHandle) handle =
        runner_open(heartbeat->context, instance->tenant, instance->name, SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = NULL;
    if (!read_runner(handle, instance->id, &view, error))
        return FALSE;
    if (!view || !fence_admits(view->runner, instance->epoch, heartbeat->node))
        report_stale(heartbeat, instance, view ? view->runner : NULL);
    else if (view->runner->egress_version > instance->egress_version && lifecycle_is_live(view->runner))
        message_append(heartbeat->arena, heartbeat->response, outdated, instance);
    return TRUE;
}

static gboolean check_cached(void *arg, size_t index, GError **error)
{
    const Heartbeat *heartbeat = arg;
    Cluster__Instance *instance = heartbeat->request->cached[index];
    if (!instance_check(instance, error))
        return FALSE;
    g_autoptr(RunnerHandle) handle =
        runner_open(heartbeat->context, instance->tenant, instance->name, SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = NULL;
    if (!read_runner(handle, instance->id, &view, error))
        return FALSE;
    if (!view)
        message_append(heartbeat->arena, heartbeat->response, deleted, instance);
    return TRUE;
}

static gboolean declare_lost(const Heartbeat *heartbeat, const Cluster__Instance *broken, GError **error)
{
    g_autoptr(RunnerHandle) handle =
        runner_open(heartbeat->context, broken->tenant, broken->name, SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = NULL;
    if (!read_runner(handle, broken->id, &view, error))
        return FALSE;
    if (!view || !lifecycle_is_live(view->runner) || view->runner->epoch != broken->epoch ||
        !g_str_equal(view->runner->node, heartbeat->node))
        return TRUE;
    log_runner(warning, broken->name, "node %s has lost its disk", heartbeat->node);
    g_autoptr(RunnerView) after = transition_apply(
        handle, broken->id,
        &(Trigger){ .kind = TRIGGER_LOST, .epoch = broken->epoch, .hibernation = view->runner->hibernation },
        error);
    reconcile_soon(handle);
    return after != NULL;
}

static gboolean handle_broken(void *arg, size_t index, GError **error)
{
    const Heartbeat *heartbeat = arg;
    const Cluster__Instance *broken = heartbeat->request->broken[index];
    return instance_check(broken, error) && declare_lost(heartbeat, broken, error);
}

static void find_unlisted(const Heartbeat *heartbeat)
{
    g_autoptr(GArray) expected =
        fleet_list_active(heartbeat->context->fleet, heartbeat->node, heartbeat->arena);
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < heartbeat->request->n_instances; i++)
        g_hash_table_insert(listed, heartbeat->request->instances[i]->id, heartbeat->request->instances[i]);
    for (guint i = 0; i < expected->len; i++) {
        const ActiveRunner *active = &g_array_index(expected, ActiveRunner, i);
        const Cluster__Instance *found = g_hash_table_lookup(listed, active->id);
        if ((active->state != STATE_RUNNING && active->state != STATE_HIBERNATING) ||
            (found && found->epoch == active->epoch))
            continue;
        Cluster__Instance *instance = message_new(heartbeat->arena, &cluster__instance__descriptor);
        instance->tenant = (char *)active->tenant;
        instance->name = (char *)active->name;
        instance->id = (char *)active->id;
        instance->epoch = active->epoch;
        message_append(heartbeat->arena, heartbeat->response, unlisted, instance);
    }
}

gboolean heartbeat_answer(SchedulerContext *context, const char *node,
                          const Cluster__HeartbeatRequest *request, Cluster__HeartbeatResponse *response,
                          Arena *arena, GError **error)
{
    Heartbeat heartbeat = {
        .context = context, .node = node, .request = request, .response = response, .arena = arena
    };
    response->lease_ms = context->config->node_lease_ms;
    if (!request->node || protobuf_c_message_get_packed_size(&request->node->base) > LIMIT_DESCRIPTION_BYTES)
        return fail(error, ERR_INVALID, "the heartbeat's description of the node is missing, or too long");
    response->identity = continuity_describe(context, arena);
    if (request->identity && !g_str_equal(request->identity->id, response->identity->id)) {
        log_node(warning, node, "it is refused, since its state folder belongs to another cluster");
        return TRUE;
    }
    if ((request->identity && !continuity_check_node(context, request->identity, error)) ||
        !keep_lease(&heartbeat, error))
        return FALSE;
    response->identity = continuity_describe(context, arena);
    note_health(&heartbeat);
    if (!parallel_for(request->n_broken, PARALLEL_READS, handle_broken, &heartbeat, error) ||
        !parallel_for(request->n_cached, PARALLEL_READS, check_cached, &heartbeat, error))
        return FALSE;
    uint64_t digest = response->lease == request->lease ? fleet_node(context->fleet, node).digest : 0;
    if (request->digest) {
        response->digest = digest == request->digest ? digest : 0;
        return TRUE;
    }
    if (are_all_as_mirrored(&heartbeat)) {
        response->digest = digest;
        return TRUE;
    }
    if (!parallel_for(request->n_instances, PARALLEL_READS, check_listed, &heartbeat, error))
        return FALSE;
    find_unlisted(&heartbeat);
    return TRUE;
}
