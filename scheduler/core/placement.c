#include "scheduler/core/placement.h"

static gboolean check_fit(const Stored__Runner *runner, const Candidate *node, GError **error)
{
    if (!g_str_equal(node->pool, runner->spec->pool))
        return fail(error, ERR_PRECONDITION, "node %s is in pool %s, and the runner needs pool %s",
                    node->name, node->pool, runner->spec->pool);
    if (!node->ready)
        return fail(error, ERR_PRECONDITION, "node %s is not ready", node->name);
    if (node->runners >= node->max_runners)
        return fail(error, ERR_EXHAUSTED, "node %s has its limit of %u runners", node->name,
                    node->max_runners);
    return TRUE;
}

/* Differs from runner to runner, so that a burst spreads although each choice sees the same counts. */
static guint lot(const Stored__Runner *runner, const Candidate *node)
{
    return (g_str_hash(runner->id) ^ g_str_hash(node->name)) * 2654435761U;
}

static gboolean is_better(const Stored__Runner *runner, const Candidate *a, const Candidate *b)
{
    if (a->failures != b->failures)
        return a->failures < b->failures;
    gboolean a_has_disk = g_str_equal(a->name, runner->last_node),
             b_has_disk = g_str_equal(b->name, runner->last_node);
    if (a_has_disk != b_has_disk)
        return a_has_disk;
    uint64_t a_load = (uint64_t)a->runners * b->max_runners, b_load = (uint64_t)b->runners * a->max_runners;
    return a_load != b_load ? a_load < b_load : lot(runner, a) < lot(runner, b);
}

const Candidate *placement_choose(const Stored__Runner *runner, const Candidate *nodes, size_t count,
                                  GError **error)
{
    const Candidate *best = NULL;
    size_t in_pool = 0, ready = 0;
    for (size_t i = 0; i < count; i++) {
        const Candidate *node = &nodes[i];
        if (g_str_equal(node->name, runner->wanted_node))
            return check_fit(runner, node, error) ? node : NULL;
        if (g_str_equal(node->pool, runner->spec->pool)) {
            in_pool++;
            ready += node->ready;
        }
        if (check_fit(runner, node, NULL) && (!best || is_better(runner, node, best)))
            best = node;
    }
    if (*runner->wanted_node)
        error_set(error, ERR_NOT_FOUND, "there is no node \"%s\"", runner->wanted_node);
    else if (best)
        return best;
    else if (ready)
        error_set(error, ERR_EXHAUSTED, "every ready node of pool %s is full", runner->spec->pool);
    else
        error_set(error, ERR_UNAVAILABLE, "pool %s has no %s", runner->spec->pool,
                  in_pool ? "node that is ready" : "node");
    return NULL;
}
