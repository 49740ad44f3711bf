#include "nodeagent/agent/daemon/heartbeat.h"

#include <unistd.h>

#include "common/base/log.h"
#include "nodeagent/agent/actions/recover.h"
#include "nodeagent/agent/actions/stop.h"
#include "nodeagent/agent/instance/membership.h"
#include "nodeagent/agent/node/health.h"

/* The shortest possible lease, which is assumed until a scheduler has named the real length. */
#define FIRST_LEASE_MS 2000
#define BEATS_PER_LEASE 5
#define HURRIED_BEAT_MS 50
#define READING_MS 2000
#define READING_EACH_MS 5
#define CACHED_PER_BEAT 8
#define FENCE_CHECK_MS 500
/* While heartbeats fail, a new cause is logged at most this often. */
#define COMPLAINT_MS 3000

typedef struct {
    Node *node;
    Stored__Node description;
    Arena *arena; /* It holds the description. */
    int64_t lease, lease_ms;
    int64_t fence_at_ms;  /* On the boot clock, which counts while the machine is suspended. */
    uint64_t digest;      /* From the last response. It stands for the list of instances. */
    unsigned assignments; /* The digest is valid while the node's count equals this. */
    guint next_cached;
    GPtrArray *missing; /* Each Cluster__Instance that a scheduler expects here, and that is not. */
    Arena *missing_arena;
} Heartbeat;

static void update_fence(const Heartbeat *heartbeat)
{
    Node *node = heartbeat->node;
    gboolean fenced = boot_time_ms() >= heartbeat->fence_at_ms;
    if (fenced == node->fenced)
        return;
    log_warning(fenced ? "the lease is running out; freezing all runners"
                       : "the lease is renewed; thawing the runners");
    node->fenced = fenced;
    instances_apply_freeze(node);
    cond_broadcast(&node->changed);
}

static void guard(void *arg)
{
    const Heartbeat *heartbeat = arg;
    for (;;) {
        update_fence(heartbeat);
        coro_sleep(heartbeat->node->fenced ? FENCE_CHECK_MS
                                           : MIN(heartbeat->fence_at_ms - boot_time_ms(), FENCE_CHECK_MS));
    }
}

static void list_instances(Heartbeat *heartbeat, Cluster__HeartbeatRequest *request, Arena *arena)
{
    guint cached = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, heartbeat->node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Instance *instance = value;
        if (instance_life(instance)->epoch && !request->digest)
            message_append(arena, request, instances, instance_describe(instance, arena));
        if (!instance_life(instance)->epoch && cached++ - heartbeat->next_cached < CACHED_PER_BEAT)
            message_append(arena, request, cached, instance_describe(instance, arena));
        if (instance_life(instance)->health == HEALTH_BROKEN)
            message_append(arena, request, broken, instance_describe(instance, arena));
    }
    for (guint i = 0; i < heartbeat->missing->len; i++)
        message_append(arena, request, broken, heartbeat->missing->pdata[i]);
    heartbeat->next_cached =
        heartbeat->next_cached + CACHED_PER_BEAT < cached ? heartbeat->next_cached + CACHED_PER_BEAT : 0;
}

static void note_unknown(const Node *node, const Cluster__HeartbeatResponse *response)
{
    for (size_t i = 0; i < response->n_unknown; i++) {
        Instance *instance = g_hash_table_lookup(node->instances, response->unknown[i]->id);
        if (instance)
            instance_note_unknown(instance, response->unknown[i]->epoch);
    }
}

static void end_all(const Node *node, Cluster__Instance *const *list, size_t count, gboolean remove_disk)
{
    for (size_t i = 0; i < count; i++) {
        g_autoptr(Instance) instance = instance_find(node, list[i]->id);
        if (!instance || instance_life(instance)->epoch != list[i]->epoch)
            continue;
        instance_note_abandoned(instance, list[i]->abandoned_epoch);
        instance_stop_soon(instance, remove_disk);
    }
}

static void note_missing(Heartbeat *heartbeat, const Cluster__HeartbeatResponse *response)
{
    g_ptr_array_set_size(heartbeat->missing, 0);
    arena_free(heartbeat->missing_arena);
    heartbeat->missing_arena = arena_new();
    for (size_t i = 0; i < response->n_unlisted; i++) {
        const Instance *instance = g_hash_table_lookup(heartbeat->node->instances, response->unlisted[i]->id);
        if (!instance || instance_life(instance)->epoch != response->unlisted[i]->epoch)
            g_ptr_array_add(heartbeat->missing,
                            message_clone(heartbeat->missing_arena, response->unlisted[i]));
    }
}

static gboolean beat(Heartbeat *heartbeat, GError **error)
{
    Node *node = heartbeat->node;
    g_autoptr(Arena) arena = arena_new();
    Cluster__HeartbeatRequest request = CLUSTER__HEARTBEAT_REQUEST__INIT;
    Stored__Node description = heartbeat->description;
    description.health = health_describe(node, arena);
    request.node = &description;
    request.identity = membership_identity(node);
    request.lease = heartbeat->lease;
    request.digest = heartbeat->assignments == node->assignments && !node->fenced ? heartbeat->digest : 0;
    heartbeat->assignments = node->assignments;
    heartbeat->digest = 0;
    list_instances(heartbeat, &request, arena);
    /* Up to two schedulers that hang must leave time to try the next. After a break, it reads each instance
     * from etcd. */
    int64_t sent_ms = boot_time_ms(),
            reading_ms = node->fenced ? READING_MS + READING_EACH_MS * (int64_t)request.n_instances : 0,
            timeout_ms = MAX(heartbeat->lease_ms / (node->config->n_schedulers > 2 ? 4 : 3), reading_ms);
    const Cluster__HeartbeatResponse *response =
        rpc_call(node->uplink, "Heartbeat", &request, timeout_ms, arena, error);
    if (!response)
        return FALSE;
    membership_note(node, response->identity);
    if (request.digest && response->digest != request.digest)
        return beat(heartbeat, error);

    heartbeat->digest = response->digest;
    if (response->lease != heartbeat->lease || boot_time_ms() >= node->steady_until_ms)
        node->steady_since_ms = boot_time_ms();
    node->steady_until_ms = sent_ms + response->lease_ms / 2;
    heartbeat->lease = response->lease;
    heartbeat->lease_ms = response->lease_ms;
    heartbeat->fence_at_ms = sent_ms + heartbeat->lease_ms * 4 / 5;
    network_extend(node->network, heartbeat->fence_at_ms, response->outdated, response->n_outdated);
    note_unknown(node, response);
    end_all(node, response->stale, response->n_stale, FALSE);
    end_all(node, response->deleted, response->n_deleted, TRUE);
    update_fence(heartbeat);
    note_missing(heartbeat, response);
    /* A late StartRunner must not bring a missing instance back from an older snapshot. */
    if (!node->registered && !heartbeat->missing->len) {
        instances_resume(node);
        node->registered = TRUE;
        cond_broadcast(&node->changed);
    }
    return TRUE;
}

/* A change of the node's health is told at once. */
static void await_next_beat(const Heartbeat *heartbeat)
{
    int64_t due =
        deadline_in(heartbeat->missing->len ? HURRIED_BEAT_MS : heartbeat->lease_ms / BEATS_PER_LEASE);
    if (cond_wait(health_changed(heartbeat->node), due))
        coro_sleep(HURRIED_BEAT_MS);
}

static void keep_beating(void *arg)
{
    Heartbeat *heartbeat = arg;
    char *complaint = g_strdup("");
    for (int64_t delay_ms = 0, quiet_until = 0;;) {
        g_autoptr(GError) error = NULL;
        if (beat(heartbeat, &error)) {
            delay_ms = 0;
            await_next_beat(heartbeat);
            continue;
        }
        heartbeat->node->steady_until_ms = 0;
        if (!delay_ms || (!g_str_equal(error->message, complaint) && deadline_passed(quiet_until))) {
            log_warning("heartbeat: %s", error->message);
            g_free(complaint);
            complaint = g_strdup(error->message);
            quiet_until = deadline_in(COMPLAINT_MS);
        }
        delay_ms = MAX(delay_ms, 20);
        coro_back_off(&delay_ms, 250);
    }
}

void heartbeat_start(Node *node, const char *address)
{
    Heartbeat *heartbeat = g_new0(Heartbeat, 1);
    *heartbeat = (Heartbeat){ .node = node,
                              .description = STORED__NODE__INIT,
                              .arena = arena_new(),
                              .lease_ms = FIRST_LEASE_MS,
                              .fence_at_ms = boot_time_ms() + FIRST_LEASE_MS,
                              .missing = g_ptr_array_new(),
                              .missing_arena = arena_new() };
    heartbeat->description.address = g_strdup(address);
    heartbeat->description.pool = node->config->pool;
    heartbeat->description.cpus = g_get_num_processors();
    heartbeat->description.memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    heartbeat->description.capacity = load_describe(node->capacity, heartbeat->arena);
    heartbeat->description.limit = load_describe(node->limit, heartbeat->arena);
    for (size_t i = 0; i < node->config->n_labels; i++) {
        Stored__Node__LabelsEntry *label =
            message_new(heartbeat->arena, &stored__node__labels_entry__descriptor);
        label->key = node->config->labels[i]->key;
        label->value = node->config->labels[i]->value;
        message_append(heartbeat->arena, &heartbeat->description, labels, label);
    }
    coro_spawn(keep_beating, heartbeat);
    coro_spawn(guard, heartbeat);
}
