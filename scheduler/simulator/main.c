#include <stdio.h>

#include "proto/limits.h"
#include "scheduler/core/fence.h"
#include "scheduler/simulator/database.h"
#include "scheduler/simulator/faults.h"
#include "scheduler/simulator/observer.h"
#include "scheduler/simulator/services.h"
#include "scheduler/simulator/users.h"
#include "scheduler/state/keys.h"

#define LIMIT_NODES 2000
#define LIMIT_SECONDS 3600
/* For everything to come to rest after the storm. */
#define TIMEOUT_MS 300000
#define TIDYING_MS 120000
#define KEYS_PER_RUNNER 12
#define OTHER_KEYS 20

static struct {
    int seed, nodes, runners, seconds;
    gboolean is_unfenced, checks_size;
} options = { .seed = 1, .nodes = 10, .seconds = 120 };

typeof(fence_admits) __real_fence_admits, __wrap_fence_admits;

gboolean __wrap_fence_admits(const Stored__Runner *runner, uint64_t epoch, const char *node)
{
    return options.is_unfenced || __real_fence_admits(runner, epoch, node);
}

static void await_rest(void)
{
    for (int64_t deadline = deadline_in(TIMEOUT_MS);; coro_sleep(1000)) {
        g_autofree char *unrest = observer_find_unrest();
        if (!unrest && users_are_done())
            return;
        promise(!deadline_passed(deadline), "%s", unrest ? unrest : "a call is stuck");
    }
}

/* All that traffic has left is receipts, which expire, and a few segments for each log. */
static void check_size(size_t runners)
{
    coro_sleep(TIDYING_MS);
    size_t versions = 0, ignored = 0, keys = database_count("torpor/", &versions);
    size_t lasting =
        keys - database_count(KEYS_RECEIPTS, &ignored) - database_count(KEYS_AUDIT_RECEIPTS, &ignored);
    promise(lasting <= KEYS_PER_RUNNER * runners + 2 * (size_t)options.nodes + KEPT_EVENTS + OTHER_KEYS,
            "etcd has %zu keys for %zu runners", lasting, runners);
    promise(versions < keys + keys / 4, "etcd has %zu versions of %zu keys", versions, keys);
}

static void direct(void *unused)
{
    Machine **machines = g_new(Machine *, options.nodes);
    GHashTable *by_name = g_hash_table_new(g_str_hash, g_str_equal);
    observer_start(by_name);
    services_start();
    schedulers_start();
    world.is_stormy = TRUE;
    for (int i = 0; i < options.nodes; i++) {
        machines[i] =
            machine_new(g_strdup_printf("node-%d", i + 1), (Load){ .of = { 3, 0, between(2, 4) * GIB } });
        g_hash_table_insert(by_name, machines[i]->name, machines[i]);
        machine_boot(machines[i]);
    }
    users_start(machines, options.nodes, options.runners ? options.runners : 2 * options.nodes,
                1 + options.nodes / 20);
    faults_start(machines, options.nodes);
    coro_sleep(options.seconds * 1000L);
    world.is_stormy = FALSE;
    coro_sleep(LONGEST_FAULT_MS);
    await_rest();
    size_t runners = users_read_logs();
    if (options.checks_size)
        check_size(runners);
    world_succeed();
}

int main(int argc, char **argv)
{
    const GOptionEntry entries[] = {
        { "seed", 0, 0, G_OPTION_ARG_INT, &options.seed, "The same seed gives the same run (1)", "N" },
        { "nodes", 0, 0, G_OPTION_ARG_INT, &options.nodes, "Model nodes (10)", "N" },
        { "runners", 0, 0, G_OPTION_ARG_INT, &options.runners, "Runners at a time (two for each node)", "N" },
        { "seconds", 0, 0, G_OPTION_ARG_INT, &options.seconds, "Of virtual time with faults (120)", "N" },
        { "verbose", 0, 0, G_OPTION_ARG_NONE, &world.is_verbose, "Print faults, records and logs" },
        { "check-size", 0, 0, G_OPTION_ARG_NONE, &options.checks_size,
          "Wait for etcd to be tidied, and count it" },
        { "unfenced", 0, 0, G_OPTION_ARG_NONE, &options.is_unfenced, "Take the epoch check out" },
        { NULL },
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;
    g_option_context_set_summary(context,
                                 "Runs three schedulers against model nodes, and checks the promises.");
    g_option_context_add_main_entries(context, entries, NULL);
    if (g_option_context_parse(context, &argc, &argv, &error) &&
        (options.nodes < 2 || options.nodes > LIMIT_NODES || (guint)options.runners > 2 * LIMIT_NODES ||
         (guint)options.seconds > LIMIT_SECONDS))
        error_set(&error, ERR_INVALID,
                  "it takes from 2 to %d nodes, up to twice that many runners, and up to %d s", LIMIT_NODES,
                  LIMIT_SECONDS);
    if (error) {
        fprintf(stderr, "%s: %s\n", g_get_prgname(), error->message);
        return 2;
    }
    g_random_set_seed(world.seed = options.seed);
    world_spawn(process_new("users"), direct, NULL);
    world_run();
}
