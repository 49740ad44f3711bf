#include "common/crypto/pki.h"
#include "scheduler/simulator/machine.h"
#include "scheduler/simulator/services.h"

#define HOLD_MS 3000
#define EVICTABLE_AFTER_US SECONDS

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

#define for_each_runner(runner, agent)                                                                       \
    GHashTableIter iterator;                                                                                 \
    g_hash_table_iter_init(&iterator, (agent)->runners);                                                     \
    for (SimulatedRunner * (runner) = NULL; g_hash_table_iter_next(&iterator, NULL, (void **)&(runner));)

/* As a real agent does, this recovers the life from what is on the disk. */
static void add_runner(void *id, void *value, void *arg)
{
    Agent *agent = arg;
    Disk *disk = value;
    SimulatedRunner runner = { .agent = agent,
                               .disk = disk,
                               .life = life_recover(disk->instance.epoch, disk->paused_hibernation,
                                                    disk->failed_hibernation) };
    g_hash_table_insert(agent->runners, id, g_memdup2(&runner, sizeof runner));
}

/* NULL unless that instance is here. */
static SimulatedRunner *find(const Agent *agent, const Cluster__Instance *instance)
{
    SimulatedRunner *runner = g_hash_table_lookup(agent->runners, instance->id);
    return runner && runner->disk->instance.epoch == instance->epoch ? runner : NULL;
}

static Load load_held(const SimulatedRunner *runner)
{
    return runner->pending_starts || life_holds_resources(&runner->life) ? runner->disk->load : (Load){ 0 };
}

/* Writes down what the next agent is to find. */
static void save(const SimulatedRunner *runner)
{
    runner->disk->instance.epoch = runner->life.epoch;
    runner->disk->paused_hibernation = runner->life.stored_hibernation;
    runner->disk->failed_hibernation = runner->life.failed_hibernation;
}

/* ---- Starting and ending */

static void end(SimulatedRunner *runner)
{
    simulated_runner_stop(runner);
    const char *reason = NULL;
    Disposal disposal = life_dispose(&runner->life, FALSE, &reason);
    if (disposal == DISPOSE_SET_ASIDE ||
        (disposal == DISPOSE_SET_ASIDE_IF_CHANGED && runner->disk->written != runner->disk->stored))
        world_count("disks set aside");
    promise(life_apply(&runner->life, ON_ENDED) == ACT_TIDY, "%s has ended an instance that was not stale",
            runner->agent->machine->name);
    save(runner);
    runner->last_upload = 0;
    g_clear_pointer(&runner->disk->snapshot, g_bytes_unref);
}

static gboolean check_ready(const Agent *agent, GError **error)
{
    return (agent->is_registered && !deadline_passed(agent->fence_at)) ||
           fail(error, ERR_UNAVAILABLE, "it has no lease");
}

/* NULL if it has none. */
static char *disk_problem(const Machine *machine)
{
    return deadline_passed(machine->disk_heals_at) ? NULL
           : machine->disk_fault == DISK_FULL      ? "the disk is full"
                                                   : "the disk is read-only";
}

static gboolean check_disk(const Machine *machine, GError **error)
{
    if (!disk_problem(machine))
        return TRUE;
    world_count("starts refused for the disk");
    return fail(error, machine->disk_fault == DISK_FULL ? ERR_EXHAUSTED : ERR_UNAVAILABLE, "%s",
                disk_problem(machine));
}

static gboolean provision(SimulatedRunner *runner, const Stored__SnapshotRef *snapshot, GError **error)
{
    if (!check_disk(runner->agent->machine, error))
        return FALSE;
    g_autoptr(GBytes) map = snapshot ? store_get(services.store, snapshot->map, 100, error) : NULL;
    if (*error)
        return FALSE;
    runner->disk->written = runner->disk->stored = snapshot ? snapshot->data_bytes : 0;
    return TRUE;
}

static gboolean start(SimulatedRunner *runner, const Cluster__StartRunnerRequest *request, GError **error)
{
    g_autoptr(Held) held = lock_take(&runner->action);
    InstanceLife *life = &runner->life;
    LifeAction action;
    while ((action = life_start(life, request->assignment->epoch, request->abandoned_epoch, error)) ==
           ACT_END)
        end(runner);
    if (action != ACT_PROVISION)
        return !*error;
    if (life_apply(life, provision(runner, request->snapshot, error) ? ON_PROVISIONED : ON_START_FAILED) !=
        ACT_LAUNCH)
        return FALSE;
    save(runner);
    if (life_apply(life, ON_LAUNCHED) == ACT_RUN)
        simulated_runner_start(runner);
    return TRUE;
}

static gboolean start_runner(RpcCall *call, void *context, GError **error)
{
    Agent *agent = context;
    const Cluster__StartRunnerRequest *request = rpc_request(call);
    const Stored__Assignment *assignment = request->assignment;
    if (!check_ready(agent, error))
        return FALSE;
    if (!g_hash_table_contains(agent->runners, assignment->id)) {
        Disk *disk = g_new(Disk, 1);
        *disk = (Disk){ .instance = CLUSTER__INSTANCE__INIT, .load = load_of(assignment->spec->resources) };
        disk->instance.tenant = (char *)g_intern_string(assignment->tenant);
        disk->instance.name = g_strdup(assignment->name);
        disk->instance.id = g_strdup(assignment->id);
        g_hash_table_insert(agent->machine->disks, disk->instance.id, disk);
        add_runner(disk->instance.id, disk, agent);
    }
    SimulatedRunner *own = g_hash_table_lookup(agent->runners, assignment->id);
    Load load = own->disk->load;
    for_each_runner(runner, agent) load = runner == own ? load : load_plus(load, load_held(runner));
    if (own->disk->instance.epoch < assignment->epoch && load_excess(load, agent->machine->limit)) {
        world_count("starts refused for room");
        return fail(error, ERR_EXHAUSTED, "it is full");
    }
    own->pending_starts++;
    gboolean ok = start(own, request, error);
    own->pending_starts--;
    return ok && rpc_reply(call, &empty);
}

static void stop_instance(SimulatedRunner *runner, uint64_t epoch)
{
    g_autoptr(Held) held = lock_take(&runner->action);
    if (life_stop(&runner->life, epoch) == ACT_END)
        end(runner);
}

static gboolean stop_runner(RpcCall *call, void *agent, GError **error)
{
    const Cluster__Instance *instance = ((Cluster__StopRunnerRequest *)rpc_request(call))->instance;
    SimulatedRunner *runner = g_hash_table_lookup(((Agent *)agent)->runners, instance->id);
    if (runner) {
        life_note_abandoned(&runner->life, instance->abandoned_epoch);
        stop_instance(runner, instance->epoch);
    }
    return rpc_reply(call, &empty);
}

static gboolean make_room(RpcCall *call, void *context, GError **error)
{
    const Agent *agent = context;
    for_each_runner(runner, agent)
    {
        if (runner->life.state == LIFE_RUNNING && !runner->has_input &&
            deadline_passed(runner->active_at + EVICTABLE_AFTER_US)) {
            world_count("runners crowded out");
            runner->is_evicted = TRUE;
            return rpc_reply(call, &empty);
        }
    }
    return fail(error, ERR_EXHAUSTED, "none is idle");
}

/* ---- Hibernating */

static gboolean hibernate(SimulatedRunner *runner, const Cluster__HibernateRunnerRequest *request,
                          GError **error)
{
    InstanceLife *life = &runner->life;
    HibernationOrder order = { .epoch = request->instance->epoch,
                               .hibernation = request->hibernation,
                               .only_if_idle = request->only_if_idle,
                               .spares_input = request->spares_input,
                               .is_idle = !runner->has_input && (runner->wants_hibernation ||
                                                                 !deadline_passed(runner->quiesced_until)),
                               .has_input = runner->has_input,
                               .node_freezes = agent_freezes(runner->agent) };
    LifeAction action = life_hibernate(life, &order, error);
    save(runner);
    if (action != ACT_SUSPEND)
        return !*error;

    simulated_runner_stop(runner);
    g_autoptr(Arena) arena = arena_new();
    const Stored__Snapshot *snapshot = NULL;
    if (life_apply(life, ON_SUSPENDED) == ACT_UPLOAD)
        snapshot = simulated_runner_upload(runner, arena, error);
    else
        error_set(error, ERR_ABORTED, "the runner is not running here");
    if (snapshot)
        runner->disk->snapshot = message_encode(snapshot);
    if (life_apply(life, snapshot ? ON_UPLOADED : ON_HIBERNATION_FAILED) == ACT_RUN)
        simulated_runner_start(runner);
    save(runner);
    error_recode(error, ERR_ABORTED);
    return snapshot != NULL;
}

static gboolean hibernate_runner(RpcCall *call, void *agent, GError **error)
{
    const Cluster__HibernateRunnerRequest *request = rpc_request(call);
    if (!check_ready(agent, error))
        return FALSE;
    SimulatedRunner *runner = find(agent, request->instance);
    if (!runner)
        return fail(error, ERR_NOT_FOUND, "the instance is not here");
    g_autoptr(Held) held = lock_take(&runner->action);
    if (!hibernate(runner, request, error))
        return FALSE;
    Binary bytes = binary_from_bytes(runner->disk->snapshot);
    const Stored__Snapshot *snapshot =
        message_decode(rpc_arena(call), &stored__snapshot__descriptor, bytes.data, bytes.len, error);
    return snapshot && rpc_reply(call, snapshot);
}

static SimulatedRunner *find_running(const Agent *agent, const Cluster__Instance *instance, GError **error)
{
    SimulatedRunner *runner = find(agent, instance);
    if (runner && life_is_running(&runner->life, instance->epoch, agent_freezes(agent)))
        return runner;
    error_set(error, ERR_ABORTED, "the runner is not running here");
    return NULL;
}

static gboolean store_changes(RpcCall *call, void *agent, GError **error)
{
    SimulatedRunner *runner = find_running(agent, rpc_request(call), error);
    return runner && simulated_runner_store_changes(runner, error) && rpc_reply(call, &empty);
}

static gboolean quiesce_runner(RpcCall *call, void *agent, GError **error)
{
    SimulatedRunner *runner =
        find_running(agent, ((Cluster__SettleRunnerRequest *)rpc_request(call))->instance, error);
    if (!runner)
        return FALSE;
    Cluster__Quiescence settlement = CLUSTER__QUIESCENCE__INIT;
    runner->closed_until = deadline_in(HOLD_MS);
    settlement.has_input = runner->has_input;
    if (runner->has_input)
        settlement.blocker = "it is in a turn";
    else
        runner->quiesced_until = runner->closed_until;
    return rpc_reply(call, &settlement);
}

static gboolean get_uptime(RpcCall *call, void *context, GError **error)
{
    const Agent *agent = context;
    Cluster__Uptime standing = CLUSTER__UPTIME__INIT;
    standing.steady_ms = deadline_passed(agent->steady_until) ? 0 : (world.now - agent->steady_since) / MS;
    standing.identity = agent->machine->identity.id ? &agent->machine->identity : NULL;
    return rpc_reply(call, &standing);
}

/* For what only takes time in this model. */
static gboolean take_time(RpcCall *call, void *agent, GError **error)
{
    coro_sleep(between(0, 400));
    return rpc_reply(call, &empty);
}

static const RpcRoute routes[] = {
    { "StartRunner", start_runner },   { "PrepareRunner", take_time },
    { "MakeRoom", make_room },         { "HibernateRunner", hibernate_runner },
    { "StoreChanges", store_changes }, { "SettleRunner", quiesce_runner },
    { "StopRunner", stop_runner },     { "FlushAudit", take_time },
    { "GetStanding", get_uptime },     { NULL },
};

/* ---- The heartbeat */

typedef struct {
    SimulatedRunner *runner;
    uint64_t epoch;
} Ending;

static void end_stale(void *arg)
{
    g_autofree Ending *ending = arg;
    stop_instance(ending->runner, ending->epoch);
}

static void adopt(void *id, void *value, void *unused)
{
    SimulatedRunner *runner = value;
    if (life_apply(&runner->life, ON_CONFIRMED) == ACT_RUN)
        simulated_runner_start(runner);
}

/* FALSE if the next is to follow soon. */
static gboolean beat(Agent *agent, Cluster__HeartbeatRequest *request, Arena *lasting)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Machine *machine = agent->machine;
    Stored__NodeHealth *health = request->node->health;
    health->refuses_starts = disk_problem(machine) != NULL;
    health->problem = health->refuses_starts ? disk_problem(machine) : "";
    Cluster__HeartbeatRequest full = *request;
    for_each_runner(runner, agent) if (runner->disk->instance.epoch)
        message_append(arena, &full, instances, &runner->disk->instance);
    g_autoptr(GBytes) previous = agent->last_beat;
    agent->last_beat = message_encode(&full);
    if (agent->digest && g_bytes_equal(previous, agent->last_beat)) {
        full.digest = agent->digest;
        full.n_instances = 0;
    }
    int64_t sent_at = world.now;
    full.identity = machine->identity.id ? &machine->identity : NULL;
    agent->digest = 0;
    const Cluster__HeartbeatResponse *response =
        rpc_call(agent->uplink, "Heartbeat", &full, LEASE_MS / 4, arena, &error);
    if (!response) {
        agent->steady_until = 0;
        return FALSE;
    }
    promise(!full.identity || g_str_equal(full.identity->id, response->identity->id),
            "%s is answered by another cluster", machine->name);
    machine->identity = *response->identity;
    machine->identity.id = (char *)g_intern_string(response->identity->id);
    if (full.digest && response->digest != full.digest)
        return FALSE;
    agent->digest = response->digest;
    if (response->lease != request->lease || deadline_passed(agent->steady_until))
        agent->steady_since = world.now;
    request->lease = response->lease;
    agent->steady_until = sent_at + LEASE_MS * MS / 2;
    agent->fence_at = sent_at + LEASE_MS * MS * 4 / 5;
    for (size_t i = 0; i < response->n_stale; i++) {
        SimulatedRunner *stale = find(agent, response->stale[i]);
        if (!stale)
            continue;
        life_note_abandoned(&stale->life, response->stale[i]->abandoned_epoch);
        if (life_apply(&stale->life, ON_STALE) == ACT_STOP_SOON)
            coro_spawn(end_stale, g_memdup2(&(Ending){ stale, response->stale[i]->epoch }, sizeof(Ending)));
    }
    request->broken = NULL;
    request->n_broken = 0;
    for (size_t i = 0; i < response->n_unlisted; i++)
        if (!find(agent, response->unlisted[i]))
            message_append(lasting, request, broken, message_clone(lasting, response->unlisted[i]));
    if (request->n_broken)
        return FALSE;
    if (!agent->is_registered)
        g_hash_table_foreach(agent->runners, adopt, NULL);
    agent->is_registered = TRUE;
    return TRUE;
}

static void run_agent(void *arg)
{
    static char *const schedulers[SCHEDULERS] = { "uplink-1", "uplink-2", "uplink-3" };
    Machine *machine = arg;
    Arena *arena = arena_new();
    RpcTls tls = { .cert = arena_printf(arena, "%s" PKI_NODE_SUFFIX, machine->name) };
    Agent agent = { .machine = machine,
                    .uplink = rpc_channel_new(&(RpcChannelOptions){ .service = &cluster__uplink__descriptor,
                                                                    .endpoints = schedulers,
                                                                    .endpoint_count = SCHEDULERS,
                                                                    .tls = &tls,
                                                                    .steady_method = "Heartbeat" }),
                    .runners = g_hash_table_new(g_str_hash, g_str_equal) };
    g_hash_table_foreach(machine->disks, add_runner, &agent);
    g_autoptr(GError) ignored = NULL;
    rpc_serve(&(RpcServerOptions){ .address = machine->name, .routes = routes, .context = &agent }, &ignored);

    Cluster__HeartbeatRequest request = CLUSTER__HEARTBEAT_REQUEST__INIT;
    request.node = message_new(arena, &stored__node__descriptor);
    request.node->address = machine->name;
    request.node->pool = "general";
    request.node->health = message_new(arena, &stored__node_health__descriptor);
    request.node->capacity = request.node->limit = load_describe(machine->limit, arena);
    for (;;)
        coro_sleep(beat(&agent, &request, arena) ? LEASE_MS / 5 : between(20, 250));
}

Machine *machine_new(char *name, Load limit)
{
    return g_memdup2(
        &(Machine){ .name = name, .limit = limit, .disks = g_hash_table_new(g_str_hash, g_str_equal) },
        sizeof(Machine));
}

void machine_boot(Machine *machine)
{
    const Process *old = machine->agent;
    if (old && !old->is_dead)
        return;
    world_spawn(machine->agent = process_new(machine->name), run_agent, machine);
    machine->agent->mute_until = old ? old->mute_until : 0;
}

void machine_halt(Machine *machine, gboolean silently, gboolean is_destroyed)
{
    wire_kill(machine->agent, silently);
    if (!is_destroyed)
        return;
    g_hash_table_remove_all(machine->disks);
    machine->identity.id = NULL;
}
