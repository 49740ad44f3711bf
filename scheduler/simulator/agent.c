#include "common/crypto/pki.h"
#include "scheduler/simulator/machine.h"
#include "scheduler/simulator/services.h"

#define HOLD_MS 3000
#define GIVE_WAY_US SECONDS

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

#define for_each_guest(guest, agent)                                                                         \
    GHashTableIter iterator;                                                                                 \
    g_hash_table_iter_init(&iterator, (agent)->guests);                                                      \
    for (Guest * (guest) = NULL; g_hash_table_iter_next(&iterator, NULL, (void **)&(guest));)

static void add_guest(void *id, void *disk, void *agent)
{
    g_hash_table_insert(((Agent *)agent)->guests, id, g_memdup2(&(Guest){ agent, disk }, sizeof(Guest)));
}

/* NULL unless that instance is here. */
static Guest *find(const Agent *agent, const Cluster__Instance *instance)
{
    Guest *guest = g_hash_table_lookup(agent->guests, instance->id);
    return guest && guest->disk->instance.epoch == instance->epoch ? guest : NULL;
}

static Load load_held(const Guest *guest)
{
    const Disk *disk = guest->disk;
    return guest->claims || (disk->instance.epoch && !guest->is_stale && !disk->paused_hibernation)
               ? disk->load
               : (Load){ 0 };
}

/* ---- Starting and ending */

static void end(Guest *guest)
{
    Disk *disk = guest->disk;
    guest->is_stale = TRUE;
    guest_stop(guest);
    guest->ended_epoch = MAX(guest->ended_epoch, disk->instance.epoch);
    disk->instance.epoch = disk->paused_hibernation = disk->failed_hibernation = guest->last_upload = 0;
    g_clear_pointer(&disk->snapshot, g_bytes_unref);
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

static gboolean restore(Guest *guest, const Cluster__StartRunnerRequest *request, GError **error)
{
    g_autoptr(Held) turn = lock_take(&guest->turn);
    Disk *disk = guest->disk;
    uint64_t epoch = request->assignment->epoch;
    if (epoch < disk->instance.epoch || epoch <= guest->ended_epoch)
        return fail(error, ERR_ABORTED, "the epoch is over");
    if (epoch == disk->instance.epoch)
        return TRUE;
    if (!check_disk(guest->agent->machine, error))
        return FALSE;
    end(guest);
    g_autoptr(GBytes) map =
        request->snapshot ? store_get(services.store, request->snapshot->map, 100, error) : NULL;
    if (*error)
        return FALSE;
    disk->written = disk->stored = request->snapshot ? request->snapshot->data_bytes : 0;
    disk->instance.epoch = epoch;
    guest_start(guest);
    return TRUE;
}

static gboolean start_runner(RpcCall *call, void *context, GError **error)
{
    Agent *agent = context;
    const Cluster__StartRunnerRequest *request = rpc_request(call);
    const Stored__Assignment *assignment = request->assignment;
    if (!check_ready(agent, error))
        return FALSE;
    if (!g_hash_table_contains(agent->guests, assignment->id)) {
        Disk *disk = g_new(Disk, 1);
        *disk = (Disk){ CLUSTER__INSTANCE__INIT, load_of(assignment->spec->resources) };
        disk->instance.tenant = (char *)g_intern_string(assignment->tenant);
        disk->instance.name = g_strdup(assignment->name);
        disk->instance.id = g_strdup(assignment->id);
        g_hash_table_insert(agent->machine->disks, disk->instance.id, disk);
        add_guest(disk->instance.id, disk, agent);
    }
    Guest *own = g_hash_table_lookup(agent->guests, assignment->id);
    Load load = own->disk->load;
    for_each_guest(guest, agent) load = guest == own ? load : load_plus(load, load_held(guest));
    if (own->disk->instance.epoch < assignment->epoch && load_excess(load, agent->machine->limit)) {
        world_count("starts refused for room");
        return fail(error, ERR_EXHAUSTED, "it is full");
    }
    own->claims++;
    gboolean ok = restore(own, request, error);
    own->claims--;
    return ok && rpc_reply(call, &empty);
}

static void stop_instance(Guest *guest, uint64_t epoch)
{
    g_autoptr(Held) turn = lock_take(&guest->turn);
    if (guest->disk->instance.epoch <= epoch)
        end(guest);
}

static gboolean stop_runner(RpcCall *call, void *agent, GError **error)
{
    const Cluster__Instance *instance = ((Cluster__StopRunnerRequest *)rpc_request(call))->instance;
    Guest *guest = g_hash_table_lookup(((Agent *)agent)->guests, instance->id);
    if (guest)
        stop_instance(guest, instance->epoch);
    return rpc_reply(call, &empty);
}

static gboolean make_room(RpcCall *call, void *context, GError **error)
{
    const Agent *agent = context;
    for_each_guest(guest, agent)
    {
        if (guest->keeper && !guest->has_input && deadline_passed(guest->active_at + GIVE_WAY_US)) {
            world_count("runners crowded out");
            guest->is_crowded_out = TRUE;
            return rpc_reply(call, &empty);
        }
    }
    return fail(error, ERR_EXHAUSTED, "none is idle");
}

/* ---- Hibernating */

static gboolean hibernate(Guest *guest, const Cluster__HibernateRunnerRequest *request, GError **error)
{
    Disk *disk = guest->disk;
    g_autoptr(Arena) arena = arena_new();
    if (request->only_if_idle &&
        (guest->has_input || (!guest->is_leaving && deadline_passed(guest->settled_until)))) {
        disk->failed_hibernation = request->hibernation;
        return fail(error, ERR_PRECONDITION, "the runner is not idle");
    }
    guest_stop(guest);
    const Stored__Snapshot *snapshot = guest_upload(guest, arena, error);
    if (snapshot) {
        disk->snapshot = message_encode(snapshot);
        disk->paused_hibernation = request->hibernation;
        return TRUE;
    }
    error_recode(error, ERR_ABORTED);
    disk->failed_hibernation = request->hibernation;
    if (!guest->is_stale)
        guest_start(guest);
    return FALSE;
}

static gboolean hibernate_runner(RpcCall *call, void *agent, GError **error)
{
    const Cluster__HibernateRunnerRequest *request = rpc_request(call);
    if (!check_ready(agent, error))
        return FALSE;
    Guest *guest = find(agent, request->instance);
    g_autoptr(Held) turn = guest ? lock_take(&guest->turn) : NULL;
    if (!guest || !find(agent, request->instance) || guest->is_stale)
        return fail(error, ERR_NOT_FOUND, "the instance is not here");
    const Disk *disk = guest->disk;
    if (request->hibernation <= disk->failed_hibernation)
        return fail(error, request->only_if_idle ? ERR_PRECONDITION : ERR_ABORTED,
                    "the hibernation has failed");
    if (!disk->paused_hibernation && !hibernate(guest, request, error))
        return FALSE;
    Binary bytes = binary_from_bytes(disk->snapshot);
    return rpc_reply(
        call, message_decode(rpc_arena(call), &stored__snapshot__descriptor, bytes.data, bytes.len, NULL));
}

static Guest *find_running(const Agent *agent, const Cluster__Instance *instance, GError **error)
{
    Guest *guest = find(agent, instance);
    if (guest && guest->keeper && !guest->is_stale && !deadline_passed(agent->fence_at))
        return guest;
    error_set(error, ERR_ABORTED, "the runner is not running here");
    return NULL;
}

static gboolean store_changes(RpcCall *call, void *agent, GError **error)
{
    Guest *guest = find_running(agent, rpc_request(call), error);
    return guest && guest_store_changes(guest, error) && rpc_reply(call, &empty);
}

static gboolean settle_runner(RpcCall *call, void *agent, GError **error)
{
    Guest *guest = find_running(agent, ((Cluster__SettleRunnerRequest *)rpc_request(call))->instance, error);
    if (!guest)
        return FALSE;
    Cluster__Settlement settlement = CLUSTER__SETTLEMENT__INIT;
    guest->closed_until = deadline_in(HOLD_MS);
    if (guest->has_input)
        settlement.blocker = "it has an input in hand";
    else
        guest->settled_until = guest->closed_until;
    return rpc_reply(call, &settlement);
}

static gboolean get_standing(RpcCall *call, void *context, GError **error)
{
    const Agent *agent = context;
    Cluster__Standing standing = CLUSTER__STANDING__INIT;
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
    { "StoreChanges", store_changes }, { "SettleRunner", settle_runner },
    { "StopRunner", stop_runner },     { "FlushAudit", take_time },
    { "GetStanding", get_standing },   { NULL },
};

/* ---- The heartbeat */

typedef struct {
    Guest *guest;
    uint64_t epoch;
} Ending;

static void end_stale(void *arg)
{
    g_autofree Ending *ending = arg;
    stop_instance(ending->guest, ending->epoch);
}

static void adopt(void *id, void *value, void *unused)
{
    Guest *guest = value;
    if (guest->disk->instance.epoch && !guest->is_stale && !guest->disk->paused_hibernation)
        guest_start(guest);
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
    for_each_guest(guest, agent) if (guest->disk->instance.epoch)
        message_append(arena, &full, instances, &guest->disk->instance);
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
        Guest *stale = find(agent, response->stale[i]);
        if (!stale)
            continue;
        stale->is_stale = TRUE;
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
        g_hash_table_foreach(agent->guests, adopt, NULL);
    agent->is_registered = TRUE;
    return TRUE;
}

static void run_agent(void *arg)
{
    static char *const schedulers[SCHEDULERS] = { "uplink-1", "uplink-2", "uplink-3" };
    Machine *machine = arg;
    Arena *arena = arena_new();
    RpcTls tls = { .cert = arena_printf(arena, "%s" PKI_NODE_SUFFIX, machine->name) };
    Agent agent = { machine,
                    rpc_channel_new(&(RpcChannelOptions){ &cluster__uplink__descriptor, schedulers,
                                                          SCHEDULERS, &tls, .steady_method = "Heartbeat" }),
                    g_hash_table_new(g_str_hash, g_str_equal) };
    g_hash_table_foreach(machine->disks, add_guest, &agent);
    rpc_serve(&(RpcServerOptions){ machine->name, .routes = routes, &agent }, NULL);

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
    return g_memdup2(&(Machine){ name, limit, g_hash_table_new(g_str_hash, g_str_equal) }, sizeof(Machine));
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
