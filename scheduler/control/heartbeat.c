#include "scheduler/control/heartbeat.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/core/fence.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/roster.h"

#define PARALLEL_READS 16
#define LIMIT_DESCRIPTION_BYTES 8192

typedef struct {
    Region *region;
    const char *node;
    const Cluster__HeartbeatRequest *request;
    Cluster__HeartbeatResponse *response;
    Arena *arena;
} Beat;

gboolean instance_check(const Cluster__Instance *instance, GError **error)
{
    if (!instance)
        return fail(error, ERR_INVALID, "the request names no instance");
    return name_check("tenant", instance->tenant, error) && name_check("runner", instance->name, error);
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
    node->lost = node->removed = FALSE;
    node->join_time_us = MAX(g_get_real_time(), node->join_time_us + 1);
    Stored__Lease alive = STORED__LEASE__INIT;
    alive.version = FORMAT_VERSION;
    alive.holder = node->name;
    txn_put(change->txn, arena_printf(change->arena, KEYS_ALIVE "%s", node->name), &alive,
            beat->response->lease);
    return TRUE;
}

static gboolean enlist(const Beat *beat, GError **error)
{
    const Stored__Node *told = beat->request->node;
    if (!told || protobuf_c_message_get_packed_size(&told->base) > LIMIT_DESCRIPTION_BYTES)
        return fail(error, ERR_INVALID, "the heartbeat's description of the node is missing, or too long");
    if (!name_check("pool", told->pool, error) ||
        !(beat->response->lease =
              etcd_lease_grant(beat->region->etcd, beat->response->lease_ms / 1000, error)) ||
        !roster_change(beat->region, beat->node, take_in, (void *)beat, error))
        return FALSE;
    log_node(info, beat->node, "it is ready");
    return TRUE;
}

static gboolean keep_lease(const Beat *beat, GError **error)
{
    g_autoptr(GError) cause = NULL;
    beat->response->lease = beat->request->lease;
    if (beat->request->lease && etcd_lease_renew(beat->region->etcd, beat->request->lease, &cause))
        return TRUE;
    return !cause || error_is(cause, ERR_NOT_FOUND) ? enlist(beat, error) : fail_with(error, cause);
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

static gboolean check_listed(void *arg, size_t index, GError **error)
{
    const Beat *beat = arg;
    Cluster__Instance *instance = beat->request->instances[index];
    if (!instance_check(instance, error))
        return FALSE;
    /* The mirror lags. Under an unbroken lease that only delays the end of an instance that is fenced off;
     * after a break the node is about to thaw what stands, so etcd is asked. */
    const Active *active = fleet_find_active(beat->region->fleet, instance->tenant, instance->name);
    if (beat->response->lease == beat->request->lease && active && g_str_equal(active->id, instance->id) &&
        active->epoch == instance->epoch && active->egress_version <= instance->egress_version &&
        g_str_equal(active->node, beat->node))
        return TRUE;
    g_autoptr(Entry) entry = entry_open(beat->region, instance->tenant, instance->name);
    g_autoptr(View) view = NULL;
    if (!read_runner(entry, instance->id, &view, error))
        return FALSE;
    if (!view || !fence_admits(view->runner, instance->epoch, beat->node))
        message_append(beat->arena, beat->response, stale, instance);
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

static gboolean declare_lost(const Beat *beat, const Active *missing, GError **error)
{
    g_autoptr(Entry) entry = entry_open(beat->region, missing->tenant, missing->name);
    g_autoptr(View) view = NULL;
    if (!read_runner(entry, missing->id, &view, error))
        return FALSE;
    if (!view || !lifecycle_is_live(view->runner) || view->runner->epoch != missing->epoch ||
        !g_str_equal(view->runner->node, beat->node))
        return TRUE;
    log_runner(warning, missing->name, "node %s has lost its disk", beat->node);
    g_autoptr(View) after = reconcile_apply(
        entry, missing->id, &(Cause){ CAUSE_LOST, missing->epoch, view->runner->hibernation }, error);
    reconcile_soon(entry);
    return after != NULL;
}

static gboolean settle_broken(const Beat *beat, GError **error)
{
    for (size_t i = 0; i < beat->request->n_broken; i++) {
        const Cluster__Instance *broken = beat->request->broken[i];
        if (!instance_check(broken, error) ||
            !declare_lost(beat, &(Active){ broken->tenant, broken->name, broken->id, .epoch = broken->epoch },
                          error))
            return FALSE;
    }
    return TRUE;
}

static gboolean settle_unlisted(const Beat *beat, GError **error)
{
    g_autoptr(GArray) expected = fleet_list_active(beat->region->fleet, beat->node, beat->arena);
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < beat->request->n_instances; i++)
        g_hash_table_insert(listed, beat->request->instances[i]->id, beat->request->instances[i]);
    for (guint i = 0; i < expected->len; i++) {
        const Active *active = &g_array_index(expected, Active, i);
        const Cluster__Instance *instance = g_hash_table_lookup(listed, active->id);
        if (active->state != STATE_STARTING && (!instance || instance->epoch != active->epoch) &&
            !declare_lost(beat, active, error))
            return FALSE;
    }
    return TRUE;
}

gboolean heartbeat_answer(Region *region, const char *node, const Cluster__HeartbeatRequest *request,
                          Cluster__HeartbeatResponse *response, Arena *arena, GError **error)
{
    Beat beat = { region, node, request, response, arena };
    response->lease_ms = region->config->node_lease_ms;
    return (!request->registering || settle_unlisted(&beat, error)) && keep_lease(&beat, error) &&
           settle_broken(&beat, error) &&
           parallel_for(request->n_instances, PARALLEL_READS, check_listed, &beat, error) &&
           parallel_for(request->n_cached, PARALLEL_READS, check_cached, &beat, error);
}
