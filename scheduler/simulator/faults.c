#include "scheduler/simulator/faults.h"

#include "common/base/log.h"
#include "common/crypto/pki.h"
#include "scheduler/server/startup/scheduler.h"
#include "scheduler/simulator/services.h"
#include "scheduler/simulator/users.h"

/* The mean time between two faults of one machine, and of the control plane. */
#define MACHINE_GAP_MS 150000
#define CONTROL_GAP_MS 12000
#define RESTART_MS 2000

static struct {
    Process *schedulers[SCHEDULERS];
    Machine *const *machines;
    size_t machine_count;
} fleet;

static void run_scheduler(void *slot)
{
    size_t number = (Process **)slot - fleet.schedulers + 1;
    Arena *arena = arena_new();
    Config__Scheduler *config = message_new(arena, &config__scheduler__descriptor);
    config->name = (char *)world.current->name;
    config->listen = arena_printf(arena, "api-%zu", number);
    config->uplink_listen = arena_printf(arena, "uplink-%zu", number);
    config->node_lease_ms = LEASE_MS;
    config->seal_age_ms = config->gc_interval_ms = 20000;
    config->keep_lifecycle_events = KEPT_EVENTS;
    config->etcd = message_new(arena, &config__etcd__descriptor);
    message_append(arena, config->etcd, endpoints, ETCD_ADDRESS);
    Scheduler *scheduler = arena_alloc(arena, sizeof *scheduler);
    *scheduler = (Scheduler){ .context = { .config = config, .store = services.store },
                              .tls = { .cert = PKI_SCHEDULER_NAME },
                              .admin_token = USERS_TOKEN };
    Key master;
    key_init(&master, (Binary){ KEY_BYTES, arena_alloc(arena, KEY_BYTES) });
    GError *error = NULL;
    promise(scheduler_complete_config(config, &error) && scheduler_start(scheduler, &master, &error),
            "a scheduler has not started: %s", error->message);
}

static void boot_scheduler(void *arg)
{
    Process **slot = arg;
    if (!*slot || (*slot)->is_dead)
        world_spawn(*slot = process_new(g_strdup_printf("scheduler-%td", slot - fleet.schedulers + 1)),
                    run_scheduler, slot);
}

/* Only the wrong etcd may make a daemon give up. It is then started again, as by its unit. */
void loop_exit(int status)
{
    Process **slot = fleet.schedulers;
    while (slot < fleet.schedulers + SCHEDULERS && *slot != world.current)
        slot++;
    promise(slot < fleet.schedulers + SCHEDULERS && services.etcd_right_at &&
                world.now < services.etcd_right_at + 2L * LONGEST_FAULT_MS * MS,
            "%s has exited", world.current->name);
    world_count("schedulers that refuse etcd");
    wire_kill(*slot, FALSE);
    world_at(world.now + RESTART_MS * MS, NULL, boot_scheduler, slot);
    for (;;)
        coro_park(FOREVER);
}

void schedulers_start(void)
{
    for (size_t i = 0; i < SCHEDULERS; i++)
        boot_scheduler(&fleet.schedulers[i]);
}

/* Often just around the lease, where the races are. */
static int64_t choose_end(void)
{
    return world.now +
           MS * (chance(0.4) ? between(LEASE_MS * 7 / 10, LEASE_MS * 12 / 10) : between(0, LONGEST_FAULT_MS));
}

static void announce(const char *fault, const char *victim, int64_t end)
{
    log_info("%s: %s, until %.3f", fault, victim, (double)end / SECONDS);
    world_count(fault);
}

static void disturb(Process *process, int64_t end)
{
    int64_t way = between(0, 3);
    announce(way ? way == 3 ? "partitions" : "one-way partitions" : "pauses", process->name, end);
    process->paused_until = MAX(process->paused_until, way ? 0 : end);
    process->mute_until = MAX(process->mute_until, way & 1 ? end : 0);
    process->deaf_until = MAX(process->deaf_until, way & 2 ? end : 0);
}

static void boot_machine(void *machine)
{
    machine_boot(machine);
}

/* Neither is an excuse for rolling a disk back. */
static void spoil_disk(Machine *machine, int64_t end)
{
    machine->disk_fault = chance(0.5) ? DISK_FULL : DISK_READ_ONLY;
    machine->disk_heals_at = end;
    announce(machine->disk_fault == DISK_FULL ? "full disks" : "read-only disks", machine->name, end);
}

static void harm_machines(void *unused)
{
    while (coro_sleep(between(0, 2 * MACHINE_GAP_MS / (int64_t)fleet.machine_count)) && world.is_stormy) {
        Machine *machine = fleet.machines[between(0, (int64_t)fleet.machine_count - 1)];
        int64_t end = chance(0.2) ? world.now + between(0, SECONDS) : choose_end();
        if (machine->agent->is_dead)
            continue;
        if (chance(0.25)) {
            spoil_disk(machine, end);
            continue;
        }
        machine->harmed_until = MAX(machine->harmed_until, end);
        if (chance(0.5)) {
            disturb(machine->agent, end);
            continue;
        }
        gboolean is_destroyed = chance(0.4);
        announce(is_destroyed ? "machines destroyed" : "agents killed", machine->name, end);
        machine_halt(machine, is_destroyed || chance(0.5), is_destroyed);
        world_at(end, NULL, boot_machine, machine);
    }
}

static void kill_scheduler(Process **slot, int64_t end)
{
    if ((*slot)->is_dead)
        return;
    announce("schedulers killed", (*slot)->name, end);
    wire_kill(*slot, chance(0.3));
    world_at(end, NULL, boot_scheduler, slot);
}

static void cause_wrong_etcd(int64_t end)
{
    gboolean is_empty = chance(0.5);
    if (!services_replace_etcd(is_empty, end))
        return;
    announce(is_empty ? "empty etcds" : "older etcds", "etcd", end);
    if (chance(0.5))
        kill_scheduler(&fleet.schedulers[between(0, SCHEDULERS - 1)], between(world.now, end));
}

/* None of these is an excuse for rolling a disk back. */
static void cause_outage(int64_t end)
{
    switch (between(0, 6)) {
    case 0:
        announce("outages", "etcd", services.etcd_back_at = MAX(services.etcd_back_at, end));
        break;
    case 1:
        announce("outages", "the store", services.store_back_at = MAX(services.store_back_at, end));
        break;
    case 2:
        announce("outages", "all schedulers", end);
        for (size_t i = 0; i < SCHEDULERS; i++)
            kill_scheduler(&fleet.schedulers[i], end);
        break;
    case 3:
        announce("etcd at its quota", "etcd", end);
        services_fill_etcd(end);
        break;
    case 4:
        cause_wrong_etcd(end);
        break;
    case 5:
        announce("slow lookups", "all", end);
        wire_slow_lookups(between(1, LEASE_MS) * MS, end);
        break;
    default:
        announce("outages", "the network of the nodes", end);
        for (size_t i = 0; i < fleet.machine_count; i++)
            fleet.machines[i]->agent->mute_until = MAX(fleet.machines[i]->agent->mute_until, end);
    }
}

static void harm_control_plane(void *unused)
{
    while (coro_sleep(between(0, 2L * CONTROL_GAP_MS)) && world.is_stormy) {
        Process **slot = &fleet.schedulers[between(0, SCHEDULERS - 1)];
        int64_t end = choose_end();
        if (chance(0.25))
            cause_outage(end);
        else if (chance(0.5))
            kill_scheduler(slot, end);
        else
            disturb(*slot, end);
    }
}

void faults_start(Machine *const *machines, size_t count)
{
    fleet.machines = machines;
    fleet.machine_count = count;
    coro_spawn(harm_machines, NULL);
    coro_spawn(harm_control_plane, NULL);
}
