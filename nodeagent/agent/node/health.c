#include "nodeagent/agent/node/health.h"

#include <unistd.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"

#define PROBE_FILE "probe"
#define PROBE_MS 3000
#define PROBE_AGAIN_MS 250
#define SLOW_PROBE_MS 10000
/* One runner may fail to start for a fault of its own. So many in a row point to the node. */
#define SUSPECT_RUNNERS 3
/* After this long the node gets starts again, which show whether it has healed. */
#define SUSPECT_MS 30000
#define LIMIT_PROBLEM_BYTES 1024

typedef struct Health {
    Lock probing;
    int64_t slow_at;      /* When the probe that is under way counts as stuck. */
    char *folder_problem; /* Each problem is NULL if there is none. */
    char *space_problem;
    gboolean space_refuses_starts;
    unsigned probes_without_bridge;
    GHashTable *failed_runners; /* The ids of the runners that have failed to start since the last success. */
    char *start_problem;
    int64_t suspect_until;
    Cond changed;
} Health;

void health_init(Node *node)
{
    node->health = g_new0(Health, 1);
    node->health->slow_at = FOREVER;
    node->health->failed_runners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

Cond *health_changed(Node *node)
{
    return &node->health->changed;
}

void health_announce(Node *node)
{
    cond_broadcast(&node->health->changed);
}

static void set_problem(Node *node, char **slot, const char *problem)
{
    if (g_strcmp0(*slot, problem) == 0)
        return;
    if (problem)
        log_warning("%s", problem);
    else
        log_info("this has passed: %s", *slot);
    g_free(*slot);
    *slot = g_strdup(problem);
    health_announce(node);
}

/* ---- The state folder */

static gboolean write_probe(void *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, PROBE_FILE, NULL);
    return file_replace_quickly(path, binary_from_string("probe"), 0600, error) &&
           (unlink(path) == 0 || fail_errno(error, "remove %s", path));
}

static gboolean write_probes(void *arg, GError **error)
{
    const Node *node = arg;
    return write_probe(node->config->state_dir, error) &&
           (access(node->host->runners_dir, W_OK) == 0 ||
            fail_errno(error, "write %s", node->host->runners_dir));
}

static void probe(Node *node)
{
    Health *health = node->health;
    g_autoptr(Held) held = lock_take(&health->probing);
    g_autoptr(GError) error = NULL;
    health->slow_at = deadline_in(SLOW_PROBE_MS);
    if (!loop_offload(write_probes, node, &error))
        g_prefix_error(&error, "the node's state folder cannot be written: ");
    health->slow_at = FOREVER;
    set_problem(node, &health->folder_problem, error ? error->message : NULL);
}

static void keep_probing(void *arg)
{
    Node *node = arg;
    Health *health = node->health;
    do {
        probe(node);
        health->probes_without_bridge =
            network_has_bridge(node->network) ? 0 : health->probes_without_bridge + 1;
    } while (coro_sleep(health->folder_problem ? PROBE_AGAIN_MS : PROBE_MS));
}

void health_start(Node *node)
{
    coro_spawn(keep_probing, node);
}

gboolean health_state_folder_is_writable(const Node *node)
{
    return !node->health->folder_problem;
}

gboolean health_check_state_folder(const Node *node, GError **error)
{
    return !node->health->folder_problem || fail(error, ERR_UNAVAILABLE, "%s", node->health->folder_problem);
}

/* ---- Starts and space */

gboolean health_note_start(Node *node, const char *runner_id, const GError *failure)
{
    Health *health = node->health;
    if (!failure) {
        g_hash_table_remove_all(health->failed_runners);
        set_problem(node, &health->start_problem, NULL);
        return FALSE;
    }
    /* These are the faults of a request, or of what the store holds. */
    if (error_is(failure, ERR_ABORTED) || error_is(failure, ERR_CANCELLED) ||
        error_is(failure, ERR_INVALID) || error_is(failure, ERR_DAMAGED))
        return FALSE;
    probe(node);
    if (health->folder_problem || error_is(failure, ERR_EXHAUSTED))
        return health->folder_problem != NULL;
    if (g_hash_table_size(health->failed_runners) < SUSPECT_RUNNERS)
        g_hash_table_add(health->failed_runners, g_strdup(runner_id));
    if (g_hash_table_size(health->failed_runners) == SUSPECT_RUNNERS) {
        g_autofree char *problem = g_strconcat("the node's starts keep failing: ", failure->message, NULL);
        health->suspect_until = deadline_in(SUSPECT_MS);
        set_problem(node, &health->start_problem, problem);
    }
    return FALSE;
}

void health_note_space(Node *node, const char *problem, gboolean refuses_starts)
{
    node->health->space_refuses_starts = refuses_starts;
    set_problem(node, &node->health->space_problem, problem);
}

/* Returns the gravest problem, or NULL. */
static const char *find_problem(const Health *health)
{
    if (health->space_refuses_starts)
        return health->space_problem;
    if (health->folder_problem)
        return health->folder_problem;
    if (deadline_passed(health->slow_at))
        return "the node's disk is so slow that a small write has been waiting for over 10 s";
    if (health->start_problem && !deadline_passed(health->suspect_until))
        return health->start_problem;
    return health->probes_without_bridge > 1 ? "the node's bridge is down" : health->space_problem;
}

Stored__NodeHealth *health_describe(const Node *node, Arena *arena)
{
    const Health *health = node->health;
    const char *problem = find_problem(health);
    Stored__NodeHealth *description = message_new(arena, &stored__node_health__descriptor);
    description->problem = problem ? arena_take(arena, text_cut(problem, LIMIT_PROBLEM_BYTES)) : "";
    description->refuses_starts = health->folder_problem || health->space_refuses_starts;
    description->set_aside_disks = g_tree_nnodes(node->set_aside);
    return description;
}
