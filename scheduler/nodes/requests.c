#include "scheduler/nodes/requests.h"

#include "common/base/text.h"
#include "proto/limits.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/nodes/drain.h"
#include "scheduler/nodes/evacuation.h"
#include "scheduler/state/cluster/enrolments.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/cluster/node_records.h"

#define USUAL_PARALLEL 8
#define SURVEYED_AT_ONCE 64
/* The limit on the steps of a plan, to stay within gRPC's 4 MiB. */
#define LIMIT_STEPS 10000
#define ACTION(name) API__DRAIN_ACTION__DRAIN_ACTION_##name

/* A later call to this scheduler sees the change. */
static const Stored__Node *change_nodes(const SchedulerContext *context, char *const *names, size_t count,
                                        NodeFunc func, const void *arg, Arena *arena, GError **error)
{
    int64_t revision = 0;
    const Stored__Node *records =
        node_records_change(context, names, count, func, (void *)arg, &revision, arena, error);
    fleet_catch_up(context->fleet, revision);
    return records;
}

static gboolean set_cordon(NodeChange *change, void *cordoned, GError **error)
{
    change->node.cordoned = *(gboolean *)cordoned;
    if (!change->node.cordoned)
        change->node.drain = NULL;
    return node_record_check_listed(change->before, change->node.name, error);
}

const Stored__Node *node_cordon(const SchedulerContext *context, char *name, gboolean cordoned, Arena *arena,
                                GError **error)
{
    return name_check("node", name, error)
               ? change_nodes(context, &name, 1, set_cordon, &cordoned, arena, error)
               : NULL;
}

/* ---- Draining */

static gboolean check_drain(const Api__DrainNodesRequest *request, GError **error)
{
    if (!request->n_names || request->n_names > LIMIT_DRAINED_NODES)
        return fail(error, ERR_INVALID, "a drain takes from 1 to %d nodes", LIMIT_DRAINED_NODES);
    if (request->deadline_ms > LIMIT_DEADLINE_MS)
        return fail(error, ERR_INVALID, "a drain's deadline is at most 7d");
    if (request->parallel > LIMIT_DRAIN_PARALLEL)
        return fail(error, ERR_INVALID, "a drain moves at most %d runners at once", LIMIT_DRAIN_PARALLEL);
    for (size_t i = 0; i < request->n_names; i++) {
        if (!name_check("node", request->names[i], error))
            return FALSE;
        for (size_t k = 0; k < i; k++)
            if (g_str_equal(request->names[i], request->names[k]))
                return fail(error, ERR_INVALID, "node %s is named twice", request->names[i]);
    }
    return TRUE;
}

static gboolean begin_drain(NodeChange *change, void *arg, GError **error)
{
    const Api__DrainNodesRequest *request = arg;
    const Api__Drain *earlier = change->node.drain;
    Api__Drain *drain = change->node.drain = earlier && earlier->state == DRAIN(DRAINING)
                                                 ? arena_copy(change->arena, earlier, sizeof *earlier)
                                                 : message_new(change->arena, &api__drain__descriptor);
    int64_t now_us = g_get_real_time();
    uint64_t deadline_ms = request->deadline_ms || request->force ? request->deadline_ms : USUAL_DEADLINE_MS;
    drain->state = DRAIN(DRAINING);
    drain->start_time_us = drain->start_time_us ? drain->start_time_us : now_us;
    drain->deadline_time_us = now_us + (int64_t)deadline_ms * 1000;
    drain->force = request->force;
    drain->parallel = request->parallel ? request->parallel : USUAL_PARALLEL;
    change->node.cordoned = TRUE;
    return node_record_check_listed(change->before, change->node.name, error);
}

const Stored__Node *nodes_drain(const SchedulerContext *context, const Api__DrainNodesRequest *request,
                                Arena *arena, GError **error)
{
    return check_drain(request, error)
               ? change_nodes(context, request->names, request->n_names, begin_drain, request, arena, error)
               : NULL;
}

typedef struct {
    SchedulerContext *context;
    GArray *runners;
    GPtrArray *drained; /* The names of the nodes. */
    Api__DrainStep **steps;
    Arena *arena;
} Survey;

/* The drained nodes are not cordoned yet, so they are only made the last choice. */
static gboolean has_destination(const Survey *survey, const Stored__Runner *runner)
{
    const char *node = place_suggest(survey->context, runner, (PlacementHints){ .failures = survey->drained },
                                     survey->arena);
    return node && !g_ptr_array_find_with_equal_func(survey->drained, node, g_str_equal, NULL);
}

static gboolean survey_runner(void *arg, size_t index, GError **error)
{
    const Survey *survey = arg;
    const ActiveRunner *active = &g_array_index(survey->runners, ActiveRunner, index);
    Api__DrainStep *step = survey->steps[index] = message_new(survey->arena, &api__drain_step__descriptor);
    step->node = (char *)active->node;
    step->runner = (char *)active->name;
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerHandle) handle =
        runner_open(survey->context, active->tenant, active->name, SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = runner_read(handle, &cause);
    const char *blocker = view && view->runner->state == STATE_RUNNING
                              ? evacuation_quiesce(survey->context, view->runner, TRUE, survey->arena, &cause)
                              : "";
    step->reason = arena_strdup(survey->arena, cause ? cause->message : blocker);
    if (error_is_transient(cause))
        step->action = ACTION(STUCK);
    else if (!view || *step->reason)
        step->action = ACTION(WAIT);
    else if (view->runner->frozen && view->runner->spec->idle->hibernate_ms != NEVER_MS)
        step->action = ACTION(HIBERNATE);
    else
        step->action = has_destination(survey, view->runner) ? ACTION(MOVE) : ACTION(HIBERNATE);
    return TRUE;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const ActiveRunner *)a)->name, ((const ActiveRunner *)b)->name);
}

const Stored__Node *nodes_plan_drain(SchedulerContext *context, const Api__DrainNodesRequest *request,
                                     Api__DrainNodesResponse *response, Arena *arena, GError **error)
{
    if (!check_drain(request, error))
        return NULL;
    Stored__Node *records = arena_array(arena, Stored__Node, request->n_names);
    g_autoptr(GArray) runners = g_array_new(FALSE, FALSE, sizeof(ActiveRunner));
    g_autoptr(GPtrArray) drained = g_ptr_array_new();
    for (size_t i = 0; i < request->n_names; i++) {
        g_ptr_array_add(drained, request->names[i]);
        const Stored__Node *record = node_record_read(context, request->names[i], arena, error);
        if (!record)
            return NULL;
        records[i] = *record;
        g_autoptr(GArray) own = fleet_list_active(context->fleet, record->name, arena);
        g_array_sort(own, compare_names);
        g_array_append_vals(runners, own->data, own->len);
    }
    if (runners->len > LIMIT_STEPS) {
        error_set(error, ERR_EXHAUSTED, "a dry run lists at most %d runners; name fewer nodes", LIMIT_STEPS);
        return NULL;
    }
    response->plan = arena_array(arena, Api__DrainStep *, runners->len);
    response->n_plan = runners->len;
    g_autoptr(GError) ignored = NULL;
    parallel_for(runners->len, SURVEYED_AT_ONCE, survey_runner,
                 &(Survey){ .context = context,
                            .runners = runners,
                            .drained = drained,
                            .steps = response->plan,
                            .arena = arena },
                 &ignored);
    return records;
}

/* ---- Removing */

static gboolean refuse_removal(const char *name, GError **error)
{
    return fail(error, ERR_PRECONDITION, "node %s has runners and is not lost; drain it first", name);
}

typedef struct {
    const SchedulerContext *context;
    gboolean was_empty;
} Removal;

static gboolean mark_removed(NodeChange *change, void *arg, GError **error)
{
    const Removal *removal = arg;
    Stored__Node *node = &change->node;
    if (!node_record_check_listed(change->before, node->name, error))
        return FALSE;
    if (!node->lost && !(removal->was_empty && node->cordoned))
        return refuse_removal(node->name, error);
    node->removed = node->cordoned = TRUE;
    node->drain = NULL;
    return enrolment_end(removal->context->etcd, change->txn, node->name, error);
}

gboolean node_remove(const SchedulerContext *context, char *name, uint32_t *recovered, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Node *record =
        name_check("node", name, error) ? node_record_read(context, name, arena, error) : NULL;
    if (!record)
        return FALSE;
    *recovered = fleet_node(context->fleet, name).placed.of[LOAD_RUNNERS];
    /* The cordon keeps new runners off the node while it is checked. */
    gboolean is_empty = FALSE;
    if (!*recovered && !(node_cordon(context, name, TRUE, arena, error) &&
                         node_check_empty(context, name, &is_empty, error)))
        return FALSE;
    return change_nodes(context, &name, 1, mark_removed,
                        &(Removal){ .context = context, .was_empty = is_empty }, arena, error) != NULL;
}
