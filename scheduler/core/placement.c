#include "scheduler/core/placement.h"

/* The checks that a node must pass, in order. A node's value is the first that it fails. */
typedef enum {
    FIT_OTHER_POOL,
    FIT_OTHER_LABELS,
    FIT_TOO_SMALL,
    FIT_NOT_READY,
    FIT_CORDONED,
    FIT_UNHEALTHY,
    FIT_FULL,
    FIT_GOOD,
} Fit;

typedef struct {
    Fit fit;
    unsigned lacking; /* The resources that it lacks, as load_excess() returns them. */
    const Stored__Node *unhealthy;
} Assessment;

static gboolean has_labels(const Stored__Node *node, const Api__Template *spec)
{
    gboolean found = TRUE;
    for (size_t i = 0; found && i < spec->n_node_labels; i++) {
        found = FALSE;
        for (size_t k = 0; !found && k < node->n_labels; k++)
            found = g_str_equal(node->labels[k]->key, spec->node_labels[i]->key) &&
                    g_str_equal(node->labels[k]->value, spec->node_labels[i]->value);
    }
    return found;
}

static Assessment judge(const Api__Template *spec, const Candidate *node)
{
    const Stored__Node *record = node->record;
    if (!g_str_equal(record->pool, spec->pool))
        return (Assessment){ .fit = FIT_OTHER_POOL };
    if (!has_labels(record, spec))
        return (Assessment){ .fit = FIT_OTHER_LABELS };
    Load load = load_of(spec->resources), limit = load_read(record->limit);
    if (load_excess(load, limit))
        return (Assessment){ .fit = FIT_TOO_SMALL, .lacking = load_excess(load, limit) };
    if (!node->ready || record->cordoned)
        return (Assessment){ .fit = node->ready ? FIT_CORDONED : FIT_NOT_READY };
    if (record->health && record->health->refuses_starts)
        return (Assessment){ .fit = FIT_UNHEALTHY, .unhealthy = record };
    unsigned lacking = load_excess(load_plus(node->placed, load), limit);
    return (Assessment){ .fit = lacking ? FIT_FULL : FIT_GOOD, .lacking = lacking };
}

gboolean placement_suits(const Api__Template *spec, const Candidate *node)
{
    return judge(spec, node).fit >= FIT_FULL;
}

static char *name_labels(const Api__Template *spec, Arena *arena)
{
    char *text = "";
    for (size_t i = 0; i < spec->n_node_labels; i++)
        text = arena_printf(arena, "%s%s%s=%s", text, i ? ", " : "", spec->node_labels[i]->key,
                            spec->node_labels[i]->value);
    return text;
}

static gboolean check_node(const Api__Template *spec, const Candidate *node, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *name = node->record->name;
    Assessment assessment = judge(spec, node);
    const char *lacking = load_name_kinds(assessment.lacking, arena);
    switch (assessment.fit) {
    case FIT_OTHER_POOL:
        return fail(error, ERR_PRECONDITION, "node %s is in pool %s, and the runner needs pool %s", name,
                    node->record->pool, spec->pool);
    case FIT_OTHER_LABELS:
        return fail(error, ERR_PRECONDITION, "node %s lacks labels that the runner needs: %s", name,
                    name_labels(spec, arena));
    case FIT_TOO_SMALL:
        return fail(error, ERR_PRECONDITION, "node %s has less %s than the runner asks for", name, lacking);
    case FIT_NOT_READY:
        return fail(error, ERR_PRECONDITION, "node %s is not ready", name);
    case FIT_UNHEALTHY:
        return fail(error, ERR_PRECONDITION, "node %s is unhealthy: %s", name, node->record->health->problem);
    case FIT_CORDONED:
        return fail(error, ERR_PRECONDITION, "node %s is cordoned", name);
    case FIT_FULL:
        return fail(error, ERR_EXHAUSTED, "node %s is at its limit of %s", name, lacking);
    default:
        return TRUE;
    }
}

/* Explains why no node fits, by the node that has passed the most checks. */
static void explain(const Api__Template *spec, Assessment nearest, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *pool = spec->pool, *lacking = load_name_kinds(nearest.lacking, arena);
    const char *labelled =
        spec->n_node_labels ? arena_printf(arena, " with %s", name_labels(spec, arena)) : "";
    if (nearest.fit == FIT_FULL)
        error_set(error, ERR_EXHAUSTED, "every ready node of pool %s%s is full, at its limit of %s", pool,
                  labelled, lacking);
    else if (nearest.fit == FIT_UNHEALTHY)
        error_set(error, ERR_UNAVAILABLE, "every open node of pool %s%s is unhealthy; on %s, %s", pool,
                  labelled, nearest.unhealthy->name, nearest.unhealthy->health->problem);
    else if (nearest.fit == FIT_CORDONED)
        error_set(error, ERR_UNAVAILABLE, "every ready node of pool %s%s is cordoned", pool, labelled);
    else if (nearest.fit == FIT_TOO_SMALL)
        error_set(error, ERR_UNAVAILABLE, "pool %s has no node%s that has as much %s as the runner asks for",
                  pool, labelled, lacking);
    else
        error_set(error, ERR_UNAVAILABLE, "pool %s has no node%s%s", pool, labelled,
                  nearest.fit == FIT_NOT_READY ? " that is ready" : "");
}

typedef struct {
    uint32_t failures;
    gboolean has_problem;
    int nearness; /* How much of the runner's disk the node has. */
    double share;
    guint lot;
} Rank;

/* A runner that a drain displaces prefers nodes that were drained lately, so that it moves only once while a
 * fleet is patched. A random part spreads a burst of placements that all see the same loads. */
static Rank rank(const Stored__Runner *runner, const Candidate *node, gboolean is_displaced)
{
    const Stored__Node *record = node->record;
    double share =
        load_share(load_plus(node->placed, load_of(runner->spec->resources)), load_read(record->capacity));
    return (Rank){ .failures = node->failures,
                   .has_problem = record->health && *record->health->problem,
                   .nearness = 2 * g_str_equal(record->name, runner->last_node) +
                               g_str_equal(record->name, runner->next_node),
                   .share = is_displaced && node->is_fresh ? share / 2 : share,
                   .lot = (g_str_hash(runner->id) ^ g_str_hash(record->name)) * 2654435761U };
}

static gboolean is_better(Rank a, Rank b)
{
    if (a.failures != b.failures)
        return a.failures < b.failures;
    if (a.has_problem != b.has_problem)
        return b.has_problem;
    if (a.nearness != b.nearness)
        return a.nearness > b.nearness;
    return a.share != b.share ? a.share < b.share : a.lot < b.lot;
}

static const Candidate *find(const Candidate *nodes, size_t count, const char *name)
{
    for (size_t i = 0; i < count && *name; i++)
        if (g_str_equal(nodes[i].record->name, name))
            return &nodes[i];
    return NULL;
}

const Candidate *placement_choose(const Stored__Runner *runner, const Candidate *nodes, size_t count,
                                  GError **error)
{
    if (*runner->wanted_node) {
        const Candidate *wanted = find(nodes, count, runner->wanted_node);
        if (!wanted)
            error_set(error, ERR_NOT_FOUND, "there is no node \"%s\"", runner->wanted_node);
        return wanted && check_node(runner->spec, wanted, error) ? wanted : NULL;
    }
    const Candidate *best = NULL, *former = find(nodes, count, runner->last_node);
    Rank best_rank = { 0 };
    Assessment nearest = { .fit = FIT_OTHER_POOL };
    for (const Candidate *node = nodes; node < nodes + count; node++) {
        Assessment assessment = judge(runner->spec, node);
        if (assessment.fit > nearest.fit)
            nearest = assessment;
        else if (assessment.fit == nearest.fit)
            nearest.lacking |= assessment.lacking;
        if (assessment.fit != FIT_GOOD)
            continue;
        Rank this_rank = rank(runner, node, former && former->record->cordoned);
        if (!best || is_better(this_rank, best_rank)) {
            best = node;
            best_rank = this_rank;
        }
    }
    if (!best)
        explain(runner->spec, nearest, error);
    return best;
}
