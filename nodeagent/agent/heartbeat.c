#include "nodeagent/agent/heartbeat.h"

#include <unistd.h>

#include "common/base/log.h"
#include "nodeagent/agent/health.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/keeper.h"
#include "nodeagent/agent/membership.h"

/* Until a scheduler has named the lease's length: the shortest that it can be. */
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
    Arena *arena; /* Of that. */
    int64_t lease, lease_ms;
    int64_t fence_at_ms; /* On the boot clock, which counts while the machine is suspended. */
    uint64_t digest;     /* From the last response, for as long as the node's `assignments` are these: */
    unsigned assignments;
    guint next_cached;
    GPtrArray *missing; /* Of Cluster__Instance: what a scheduler has asked for, and is not here. */
    Arena *missing_arena;
} Pulse;

typedef struct {
    Instance *instance;
    uint64_t epoch;
    gboolean remove_disk;
} Ending;

static void update_fence(const Pulse *pulse)
{
    Node *node = pulse->node;
    gboolean fenced = boot_time_ms() >= pulse->fence_at_ms;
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
    const Pulse *pulse = arg;
    for (;;) {
        update_fence(pulse);
        coro_sleep(pulse->node->fenced ? FENCE_CHECK_MS
                                       : MIN(pulse->fence_at_ms - boot_time_ms(), FENCE_CHECK_MS));
    }
}

static void list_instances(Pulse *pulse, Cluster__HeartbeatRequest *request, Arena *arena)
{
    guint cached = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, pulse->node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Instance *instance = value;
        if (instance->assignment->epoch && !request->digest)
            message_append(arena, request, instances, instance_describe(instance, arena));
        if (!instance->assignment->epoch && cached++ - pulse->next_cached < CACHED_PER_BEAT)
            message_append(arena, request, cached, instance_describe(instance, arena));
        if (instance->assignment->epoch && instance->broken)
            message_append(arena, request, broken, instance_describe(instance, arena));
    }
    for (guint i = 0; i < pulse->missing->len; i++)
        message_append(arena, request, broken, pulse->missing->pdata[i]);
    pulse->next_cached =
        pulse->next_cached + CACHED_PER_BEAT < cached ? pulse->next_cached + CACHED_PER_BEAT : 0;
}

static void end_instance(void *arg)
{
    g_autofree Ending *ending = arg;
    g_autoptr(Instance) instance = ending->instance;
    g_autoptr(GError) error = NULL;
    if (!instance_stop(instance, ending->epoch, ending->remove_disk, &error))
        log_runner(error, instance->assignment->name, "stop: %s", error->message);
}

static void note_unknown(const Node *node, const Cluster__HeartbeatResponse *response)
{
    for (size_t i = 0; i < response->n_unknown; i++) {
        Instance *instance = g_hash_table_lookup(node->instances, response->unknown[i]->id);
        if (instance && instance->assignment->epoch == response->unknown[i]->epoch)
            instance->fate = WORK_UNKNOWN;
    }
}

static void end_all(const Node *node, Cluster__Instance *const *list, size_t count, gboolean remove_disk)
{
    for (size_t i = 0; i < count; i++) {
        g_autoptr(Instance) instance = instance_find(node, list[i]->id);
        if (!instance || instance->assignment->epoch != list[i]->epoch)
            continue;
        instance_note_abandoned(instance, list[i]->abandoned_epoch);
        instance->stale = TRUE;
        instance_apply_freeze(instance);
        /* One that is busy is named again by the next heartbeat. */
        if (!lock_is_held(&instance->turn))
            coro_spawn(end_instance,
                       g_memdup2(&(Ending){ g_steal_pointer(&instance), list[i]->epoch, remove_disk },
                                 sizeof(Ending)));
    }
}

static void note_missing(Pulse *pulse, const Cluster__HeartbeatResponse *response)
{
    g_ptr_array_set_size(pulse->missing, 0);
    arena_free(pulse->missing_arena);
    pulse->missing_arena = arena_new();
    for (size_t i = 0; i < response->n_unlisted; i++) {
        const Instance *instance = g_hash_table_lookup(pulse->node->instances, response->unlisted[i]->id);
        if (!instance || instance->assignment->epoch != response->unlisted[i]->epoch)
            g_ptr_array_add(pulse->missing, message_clone(pulse->missing_arena, response->unlisted[i]));
    }
}

static void adopt(void *id, void *value, void *unused)
{
    Instance *instance = value;
    instance_apply_freeze(instance);
    if (instance->assignment->epoch && !instance->stale && !instance->paused &&
        !lock_is_held(&instance->turn)) {
        keeper_start(instance, TRUE);
        idle_start(instance, TRUE);
    }
}

static gboolean beat(Pulse *pulse, GError **error)
{
    Node *node = pulse->node;
    g_autoptr(Arena) arena = arena_new();
    Cluster__HeartbeatRequest request = CLUSTER__HEARTBEAT_REQUEST__INIT;
    Stored__Node description = pulse->description;
    description.health = health_describe(node, arena);
    request.node = &description;
    request.identity = membership_identity(node);
    request.lease = pulse->lease;
    request.digest = pulse->assignments == node->assignments && !node->fenced ? pulse->digest : 0;
    pulse->assignments = node->assignments;
    pulse->digest = 0;
    list_instances(pulse, &request, arena);
    /* Up to two schedulers that hang must leave time to try the next. After a break, it reads each instance
     * from etcd. */
    int64_t sent_ms = boot_time_ms(),
            reading_ms = node->fenced ? READING_MS + READING_EACH_MS * (int64_t)request.n_instances : 0,
            timeout_ms = MAX(pulse->lease_ms / (node->config->n_schedulers > 2 ? 4 : 3), reading_ms);
    const Cluster__HeartbeatResponse *response =
        rpc_call(node->uplink, "Heartbeat", &request, timeout_ms, arena, error);
    if (!response)
        return FALSE;
    membership_note(node, response->identity);
    if (request.digest && response->digest != request.digest)
        return beat(pulse, error);

    pulse->digest = response->digest;
    if (response->lease != pulse->lease || boot_time_ms() >= node->steady_until_ms)
        node->steady_since_ms = boot_time_ms();
    node->steady_until_ms = sent_ms + response->lease_ms / 2;
    pulse->lease = response->lease;
    pulse->lease_ms = response->lease_ms;
    pulse->fence_at_ms = sent_ms + pulse->lease_ms * 4 / 5;
    network_extend(node->network, pulse->fence_at_ms, response->outdated, response->n_outdated);
    note_unknown(node, response);
    end_all(node, response->stale, response->n_stale, FALSE);
    end_all(node, response->deleted, response->n_deleted, TRUE);
    update_fence(pulse);
    note_missing(pulse, response);
    /* A late StartRunner must not bring a missing instance back from an older snapshot. */
    if (!node->registered && !pulse->missing->len) {
        g_hash_table_foreach(node->instances, adopt, NULL);
        node->registered = TRUE;
        cond_broadcast(&node->changed);
    }
    return TRUE;
}

/* A change of the node's health is told at once. */
static void await_next_beat(const Pulse *pulse)
{
    int64_t due = deadline_in(pulse->missing->len ? HURRIED_BEAT_MS : pulse->lease_ms / BEATS_PER_LEASE);
    if (cond_wait(health_changed(pulse->node), due))
        coro_sleep(HURRIED_BEAT_MS);
}

static void keep_beating(void *arg)
{
    Pulse *pulse = arg;
    char *complaint = g_strdup("");
    for (int64_t delay_ms = 0, quiet_until = 0;;) {
        g_autoptr(GError) error = NULL;
        if (beat(pulse, &error)) {
            delay_ms = 0;
            await_next_beat(pulse);
            continue;
        }
        pulse->node->steady_until_ms = 0;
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
    Pulse *pulse = g_new0(Pulse, 1);
    *pulse = (Pulse){ node,
                      STORED__NODE__INIT,
                      arena_new(),
                      .lease_ms = FIRST_LEASE_MS,
                      .fence_at_ms = boot_time_ms() + FIRST_LEASE_MS,
                      .missing = g_ptr_array_new(),
                      .missing_arena = arena_new() };
    pulse->description.address = g_strdup(address);
    pulse->description.pool = node->config->pool;
    pulse->description.cpus = g_get_num_processors();
    pulse->description.memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    pulse->description.capacity = load_describe(node->capacity, pulse->arena);
    pulse->description.limit = load_describe(node->limit, pulse->arena);
    for (size_t i = 0; i < node->config->n_labels; i++) {
        Stored__Node__LabelsEntry *label = message_new(pulse->arena, &stored__node__labels_entry__descriptor);
        label->key = node->config->labels[i]->key;
        label->value = node->config->labels[i]->value;
        message_append(pulse->arena, &pulse->description, labels, label);
    }
    coro_spawn(keep_beating, pulse);
    coro_spawn(guard, pulse);
}
