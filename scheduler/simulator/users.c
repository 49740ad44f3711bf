#include "scheduler/simulator/users.h"

#include "proto/limits.h"
#include "scheduler/nodes/drain.h"
#include "scheduler/simulator/observer.h"

#define CALL_TIMEOUT_MS 15000
#define LOOKS_FOR_THE_DEAD 5

static char *const templates[] = { "small", "large" };

static struct {
    RpcChannel *channel;
    Machine *const *machines;
    size_t machine_count, busy;
    GPtrArray *survivors; /* Of Api__Runner. */
    Arena *arena;
} users;

static RpcChannel *connect_to_api(void)
{
    static char *const endpoints[SCHEDULERS] = { "api-1", "api-2", "api-3" };
    return rpc_channel_new(&(RpcChannelOptions){ .service = &api__torpor__descriptor,
                                                 .endpoints = endpoints,
                                                 .endpoint_count = SCHEDULERS,
                                                 .tls = &(RpcTls){ .cert = "" },
                                                 .token = USERS_TOKEN });
}

/* Repeats a call until it has an answer, which may be a refusal. */
static void *insist(RpcChannel *channel, const char *method, const void *request, Arena *arena,
                    GError **error)
{
    for (int64_t delay_ms = 20;; coro_back_off(&delay_ms, 1000)) {
        void *response = rpc_call(channel, method, request, CALL_TIMEOUT_MS, arena, error);
        if (!error_is_transient(*error))
            return response;
        g_clear_error(error);
    }
}

static void *call_or_fail(RpcChannel *channel, const char *method, const void *request, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    void *response = insist(channel, method, request, arena, &error);
    promise(response, "%s is refused: %s", method, error->message);
    return response;
}

/* ---- Applications */

static void send_message(RpcChannel *channel, const Api__Runner *runner, Arena *arena)
{
    static unsigned count;
    Api__SendRequest request = API__SEND_REQUEST__INIT;
    request.name = runner->name;
    request.idempotency_key = arena_printf(arena, "%s/%u", runner->name, ++count);
    request.data = binary_from_string(request.idempotency_key);
    const Api__SendResponse *response = call_or_fail(channel, "Send", &request, arena);
    observer_see_receipt(runner->id, response->input, request.idempotency_key);
}

/* FALSE once it has deleted the runner. */
static gboolean act(RpcChannel *channel, const Api__Runner *runner)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    Api__HibernateRunnerRequest hibernate = API__HIBERNATE_RUNNER_REQUEST__INIT;
    Api__WakeRunnerRequest wake = API__WAKE_RUNNER_REQUEST__INIT;
    Api__DeleteRunnerInstanceRequest delete = API__DELETE_RUNNER_INSTANCE_REQUEST__INIT;
    hibernate.name = wake.name = delete.name = runner->name;
    delete.id = runner->id;
    if (chance(0.03))
        return !call_or_fail(channel, "DeleteRunnerInstance", &delete, arena);
    if (chance(0.1))
        rpc_call(channel, "HibernateRunner", &hibernate, between(1, 2000), arena, &ignored);
    else if (chance(0.1))
        rpc_call(channel, "WakeRunner", &wake, between(1, 2000), arena, &ignored);
    else
        for (int64_t count = between(1, 3); count--;)
            send_message(channel, runner, arena);
    return TRUE;
}

static void run_application(void *unused)
{
    static unsigned count;
    RpcChannel *channel = connect_to_api();
    const Api__Runner *runner = NULL;
    while (coro_sleep(chance(0.7) ? between(0, 3000) : between(0, 20000)) && world.is_stormy) {
        Api__CreateRunnerInstanceRequest request = API__CREATE_RUNNER_INSTANCE_REQUEST__INIT;
        if (runner) {
            runner = act(channel, runner) ? runner : NULL;
            continue;
        }
        request.name = request.idempotency_key = arena_printf(users.arena, "runner-%u", ++count);
        request.template_ = templates[chance(0.2)];
        runner = call_or_fail(channel, "CreateRunnerInstance", &request, users.arena);
    }
    if (runner)
        g_ptr_array_add(users.survivors, (void *)runner);
    users.busy--;
}

static gboolean read_log(void *unused, size_t index, GError **error)
{
    const Api__Runner *runner = users.survivors->pdata[index];
    g_autoptr(Arena) arena = arena_new();
    Api__ReadLogRequest request = API__READ_LOG_REQUEST__INIT;
    request.name = runner->name;
    g_autoptr(RpcCall) call = rpc_open(users.channel, "ReadLog", &request, 0);
    uint64_t seq = 0;
    for (const Api__ReadLogResponse *response; (response = rpc_receive(call, arena, error));) {
        for (size_t i = 0; i < response->n_events; i++) {
            promise(response->events[i]->seq == ++seq, "the log of %s reads with a gap", runner->name);
            observer_see_event(runner->id, response->events[i]);
        }
    }
    promise(!*error && seq == observer_last_seq(runner->id), "the log of %s cannot be read whole: %s",
            runner->name, *error ? (*error)->message : "it ends early");
    return TRUE;
}

size_t users_read_logs(void)
{
    g_autoptr(GError) ignored = NULL;
    parallel_for(users.survivors->len, 16, read_log, NULL, &ignored);
    return users.survivors->len;
}

/* ---- Operators */

static Api__DrainState drain(RpcChannel *channel, Machine *machine, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    Api__DrainNodesRequest request = API__DRAIN_NODES_REQUEST__INIT;
    message_append(arena, &request, names, machine->name);
    request.deadline_ms = between(0, 20000) + 1;
    request.force = chance(0.5);
    request.parallel = between(1, 3);
    Api__GetNodeRequest get = API__GET_NODE_REQUEST__INIT;
    get.name = machine->name;
    const Api__Node *node = NULL;
    insist(channel, "DrainNodes", &request, arena, &error);
    while (!error && (!node || (node->drain && node->drain->state == DRAIN(DRAINING))))
        node = coro_sleep(250) ? insist(channel, "GetNode", &get, arena, &error) : NULL;
    return node && node->drain ? node->drain->state : DRAIN(UNSPECIFIED);
}

/* The machine is destroyed the moment that its drain returns, which counts as no harm to it. */
static void patch(RpcChannel *channel, Machine *machine)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    gboolean is_drained = drain(channel, machine, arena) == DRAIN(DRAINED);
    world_count(is_drained ? "drains done" : "drains failed");
    if (is_drained && !machine->agent->is_dead) {
        machine_halt(machine, TRUE, TRUE);
        coro_sleep(between(0, 15000));
        machine_boot(machine);
    }
    Api__UncordonNodeRequest request = API__UNCORDON_NODE_REQUEST__INIT;
    request.name = machine->name;
    while (!insist(channel, "UncordonNode", &request, arena, &error)) {
        g_clear_error(&error); /* It has been removed, and joins again when its agent starts. */
        machine->harmed_until = MAX(machine->harmed_until, world.now);
        machine_halt(machine, FALSE, FALSE);
        machine_boot(machine);
        coro_sleep(LEASE_MS);
    }
}

/* That is refused until the node is lost, and may find it back by then. */
static void write_off(RpcChannel *channel, Machine *machine)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    Api__RemoveNodeRequest request = API__REMOVE_NODE_REQUEST__INIT;
    request.name = machine->name;
    for (gboolean is_removed = FALSE; machine->agent->is_dead; coro_sleep(1000)) {
        is_removed = is_removed || insist(channel, "RemoveNode", &request, arena, &ignored);
        g_clear_error(&ignored);
    }
}

static void run_operator(void *unused)
{
    RpcChannel *channel = connect_to_api();
    while (coro_sleep(between(0, 5000)) && world.is_stormy) {
        Machine *machine = users.machines[between(0, (int64_t)users.machine_count - 1)];
        for (int i = 0; i < LOOKS_FOR_THE_DEAD && !machine->agent->is_dead; i++)
            machine = users.machines[between(0, (int64_t)users.machine_count - 1)];
        if (machine->is_in_service)
            continue;
        machine->is_in_service = TRUE;
        if (machine->agent->is_dead)
            write_off(channel, machine);
        patch(channel, machine);
        machine->is_in_service = FALSE;
    }
    users.busy--;
}

void users_start(Machine *const *machines, size_t machine_count, size_t applications, size_t operators)
{
    users = (typeof(users)){ .channel = connect_to_api(),
                             .machines = machines,
                             .machine_count = machine_count,
                             .busy = applications + operators,
                             .survivors = g_ptr_array_new(),
                             .arena = arena_new() };
    for (size_t i = 0; i < G_N_ELEMENTS(templates); i++) {
        Api__ApplyTemplateRequest request = API__APPLY_TEMPLATE_REQUEST__INIT;
        Api__Template *template = request.template_ = message_new(users.arena, &api__template__descriptor);
        template->name = templates[i];
        template->resources = message_new(users.arena, &api__resources__descriptor);
        template->resources->memory_bytes = (i + 1) * GIB;
        message_append(users.arena, template, command, "model");
        call_or_fail(users.channel, "ApplyTemplate", &request, users.arena);
    }
    for (size_t i = 0; i < applications + operators; i++)
        coro_spawn(i < applications ? run_application : run_operator, NULL);
}

gboolean users_are_done(void)
{
    return !users.busy;
}
