#include "scheduler/control/heartbeat.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/core/fence.h"
#include "scheduler/state/continuity.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/roster.h"

#define PARALLEL_READS 16
#define LIMIT_DESCRIPTION_BYTES 12288

typedef struct {
    Region *region;
    const char *node;
    const Cluster__HeartbeatRequest *request;
    Cluster__HeartbeatResponse *response;
    Arena *arena;
    const char *alive_key;
    int64_t alive_revision;
} Beat;

gboolean instance_check(const Cluster__Instance *instance, GError **error)
{
    if (!instance)
        return fail(error, ERR_INVALID, "the request names no instance");
    return name_check("tenant", instance->tenant, error) && name_check("runner", instance->name, error);
}

/* A removed node stays so, even if its record has gone, until its agent starts again. One that returns before
 * its runners have all been given up keeps the rest. */
static void settle_removal(const Beat *beat, NodeChange *change)
{
    Stored__Node *node = &change->node;
    gboolean has_started = !beat->request->lease;
    if (!change->before || (node->removed && has_started))
        node->removed = node->cordoned = !has_started;
    else if (fleet_member(beat->region->fleet, beat->node).placed.of[LOAD_RUNNERS])
        node->removed = FALSE;
}

/* Writing the record also stops any recovery that is about to rely on the node's loss. */
static gboolean take_in(NodeChange *change, void *arg, GError **error)
{
    const Beat *beat = arg;
    const Stored__Node *told = beat->request->node;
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
    settle_removal(beat, change);
    node->join_time_us = MAX(g_get_real_time(), node->join_time_us + 1);
    Stored__Lease alive = STORED__LEASE__INIT;
    alive.version = FORMAT_VERSION;
    alive.holder = node->name;
    alive.id = beat->response->lease;
    txn_require(change->txn, beat->alive_key, beat->alive_revision);
    if (!beat->alive_revision)
        txn_put(change->txn, beat->alive_key, &alive, alive.id);
    return !change->after_conflict || fail(error, ERR_UNAVAILABLE, "another write for the node came first");
}

/* A key keeps its first lease. If a request that arrives late gave it another, the node would go on renewing
 * one that no longer keeps it alive. */
static gboolean obtain_lease(Beat *beat, GError **error)
{
    Etcd *etcd = beat->region->etcd;
    beat->alive_key = arena_printf(beat->arena, KEYS_ALIVE "%s", beat->node);
    const Stored__Lease *alive = etcd_get_with_revision(etcd, beat->alive_key, &stored__lease__descriptor,
                                                        &beat->alive_revision, beat->arena, error);
    if (!alive)
        return !*error &&
               (beat->response->lease = etcd_lease_grant(etcd, beat->response->lease_ms / 1000, error));
    beat->response->lease = alive->id;
    if (!etcd_lease_renew(etcd, alive->id, error))
        error_recode(error, ERR_UNAVAILABLE);
    return !*error;
}

static gboolean enlist(Beat *beat, GError **error)
{
    const Stored__Node *told = beat->request->node;
    if (!name_check("pool", told->pool, error) || !obtain_lease(beat, error) ||
        !roster_change(beat->region, beat->node, take_in, beat, error))
        return FALSE;
    log_node(info, beat->node, "it is ready");
    return TRUE;
}

static gboolean keep_lease(Beat *beat, GError **error)
{
    g_autoptr(GError) cause = NULL;
    beat->response->lease = beat->request->lease;
    if (beat->request->lease && etcd_lease_renew(beat->region->etcd, beat->request->lease, &cause))
        return TRUE;
    return !cause || error_is(cause, ERR_NOT_FOUND) ? enlist(beat, error) : fail_with(error, cause);
}

static gboolean take_health(NodeChange *change, void *health, GError **error)
{
    change->node.health = health;
    return change->before || fail(error, ERR_ABORTED, "the node has been removed");
}

/* A node keeps its lease even if this cannot be written. */
static void note_health(const Beat *beat)
{
    const Stored__Node *record = fleet_member(beat->region->fleet, beat->node).record;
    Stored__NodeHealth *health = beat->request->node->health;
    g_autoptr(GError) error = NULL;
    if (record && health && beat->response->lease == beat->request->lease &&
        message_differs(record->health, health) &&
        !roster_change(beat->region, beat->node, take_health, health, &error))
        log_node(warning, beat->node, "record its health: %s", error->message);
}

/* *view stays NULL if that runner is gone. */
static gboolean read_runner(Entry *entry, const char *id, View **view, GError **error)
{
    g_autoptr(GError) cause = NULL;
    *view = entry_read(entry, &cause);
    if (*view && !g_str_equal((*view)->runner->id, id))
        g_clear_pointer(view, view_release);
    return !cause || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

/* The mirror lags. Under an unbroken lease that only delays the end of an instance that is fenced off; after
 * a break the node is about to thaw what stands, so etcd is asked. */
static gboolean is_as_mirrored(const Beat *beat, const Cluster__Instance *instance)
{
    const Active *active = fleet_find_active(beat->region->fleet, instance->tenant, instance->name);
    return beat->response->lease == beat->request->lease && active && g_str_equal(active->id, instance->id) &&
           active->epoch == instance->epoch && active->egress_version <= instance->egress_version &&
           g_str_equal(active->node, beat->node);
}

static gboolean are_all_as_mirrored(const Beat *beat)
{
    const Cluster__HeartbeatRequest *request = beat->request;
    for (size_t i = 0; i < request->n_instances; i++)
        if (!is_as_mirrored(beat, request->instances[i]))
            return FALSE;
    return request->n_instances == fleet_member(beat->region->fleet, beat->node).placed.of[LOAD_RUNNERS];
}

/* `runner` is NULL if etcd does not have it. After a restore, the node's epochs may be from another history.
 */
static void call_stale(const Beat *beat, Cluster__Instance *instance, const Stored__Runner *runner)
{
    const Stored__Identity *seen = beat->request->identity;
    message_append(beat->arena, beat->response, stale, instance);
    if (!runner || runner->epoch < instance->epoch ||
        (seen && seen->generation != beat->response->identity->generation))
        message_append(beat->arena, beat->response, unknown, instance);
    else
        instance->abandoned_epoch = runner->abandoned_epoch;
}

static gboolean check_listed(void *arg, size_t index, GError **error)
{
    const Beat *beat = arg;
    Cluster__Instance *instance = beat->request->instances[index];
    if (!instance_check(instance, error))
        return FALSE;
    if (is_as_mirrored(beat, instance))
        return TRUE;
    g_autoptr(Entry) entry = entry_open(beat->region, instance->tenant, instance->name);
    g_autoptr(View) view = NULL;
    if (!read_runner(entry, instance->id, &view, error))
        return FALSE;
    if (!view || !fence_admits(view->runner, instance->epoch, beat->node))
        call_stale(beat, instance, view ? view->runner : NULL);
    else if (view->runner->egress_version > instance->egress_version && lifecycle_is_live(view->runner))
        message_append(beat->arena, beat->response, outdated, instance);
    return TRUE;
}

static gboolean check_cached(void *arg, size_t index, GError **error)
{
    const Beat *beat = arg;
    Cluster__Instance *instance = beat->request->cached[index];
    if (!instance_check(instance, error))
        return FALSE;
    g_autoptr(Entry) entry = entry_open(beat->region, instance->tenant, instance->name);
    g_autoptr(View) view = NULL;
    if (!read_runner(entry, instance->id, &view, error))
        return FALSE;
    if (!view)
        message_append(beat->arena, beat->response, deleted, instance);
    return TRUE;
}

static gboolean declare_lost(const Beat *beat, const Cluster__Instance *broken, GError **error)
{
    g_autoptr(Entry) entry = entry_open(beat->region, broken->tenant, broken->name);
    g_autoptr(View) view = NULL;
    if (!read_runner(entry, broken->id, &view, error))
        return FALSE;
    if (!view || !lifecycle_is_live(view->runner) || view->runner->epoch != broken->epoch ||
        !g_str_equal(view->runner->node, beat->node))
        return TRUE;
    log_runner(warning, broken->name, "node %s has lost its disk", beat->node);
    g_autoptr(View) after = reconcile_apply(
        entry, broken->id, &(Cause){ CAUSE_LOST, broken->epoch, view->runner->hibernation }, error);
    reconcile_soon(entry);
    return after != NULL;
}

static gboolean settle_broken(void *arg, size_t index, GError **error)
{
    const Beat *beat = arg;
    const Cluster__Instance *broken = beat->request->broken[index];
    return instance_check(broken, error) && declare_lost(beat, broken, error);
}

static void find_unlisted(const Beat *beat)
{
    g_autoptr(GArray) expected = fleet_list_active(beat->region->fleet, beat->node, beat->arena);
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < beat->request->n_instances; i++)
        g_hash_table_insert(listed, beat->request->instances[i]->id, beat->request->instances[i]);
    for (guint i = 0; i < expected->len; i++) {
        const Active *active = &g_array_index(expected, Active, i);
        const Cluster__Instance *found = g_hash_table_lookup(listed, active->id);
        if ((active->state != STATE_RUNNING && active->state != STATE_HIBERNATING) ||
            (found && found->epoch == active->epoch))
            continue;
        Cluster__Instance *instance = message_new(beat->arena, &cluster__instance__descriptor);
        instance->tenant = (char *)active->tenant;
        instance->name = (char *)active->name;
        instance->id = (char *)active->id;
        instance->epoch = active->epoch;
        message_append(beat->arena, beat->response, unlisted, instance);
    }
}

gboolean heartbeat_answer(Region *region, const char *node, const Cluster__HeartbeatRequest *request,
                          Cluster__HeartbeatResponse *response, Arena *arena, GError **error)
{
    Beat beat = { region, node, request, response, arena };
    response->lease_ms = region->config->node_lease_ms;
    if (!request->node || protobuf_c_message_get_packed_size(&request->node->base) > LIMIT_DESCRIPTION_BYTES)
        return fail(error, ERR_INVALID, "the heartbeat's description of the node is missing, or too long");
    response->identity = continuity_describe(region, arena);
    if (request->identity && !g_str_equal(request->identity->id, response->identity->id)) {
        log_node(warning, node, "it is refused, since its state folder belongs to another cluster");
        return TRUE;
    }
    if ((request->identity && !continuity_check_node(region, request->identity, error)) ||
        !keep_lease(&beat, error))
        return FALSE;
    response->identity = continuity_describe(region, arena);
    note_health(&beat);
    if (!parallel_for(request->n_broken, PARALLEL_READS, settle_broken, &beat, error) ||
        !parallel_for(request->n_cached, PARALLEL_READS, check_cached, &beat, error))
        return FALSE;
    uint64_t digest = response->lease == request->lease ? fleet_member(region->fleet, node).digest : 0;
    if (request->digest) {
        response->digest = digest == request->digest ? digest : 0;
        return TRUE;
    }
    if (are_all_as_mirrored(&beat)) {
        response->digest = digest;
        return TRUE;
    }
    if (!parallel_for(request->n_instances, PARALLEL_READS, check_listed, &beat, error))
        return FALSE;
    find_unlisted(&beat);
    return TRUE;
}
