#include "scheduler/core/lifecycle.h"

#include "common/base/message.h"

/* An empty cell refuses the trigger. */
static const Api__RunnerState next_state[STATE_DELETING + 1][TRIGGER_COUNT] = {
    [STATE_STARTING][TRIGGER_WAKE] = STATE_STARTING,
    [STATE_STARTING][TRIGGER_PLACED] = STATE_STARTING,
    [STATE_STARTING][TRIGGER_UNPLACED] =
        STATE_STARTING, /* Nothing was acknowledged yet, so nothing is lost. */
    [STATE_STARTING][TRIGGER_STARTED] = STATE_RUNNING,
    [STATE_STARTING][TRIGGER_START_FAILED] = STATE_FAILED,
    [STATE_STARTING][TRIGGER_REWIND] = STATE_HIBERNATED,
    [STATE_STARTING][TRIGGER_LOCK_FOR_MOVE] = STATE_MOVING,
    [STATE_STARTING][TRIGGER_DELETE] = STATE_DELETING,

    [STATE_RUNNING][TRIGGER_WAKE] = STATE_RUNNING,
    [STATE_RUNNING][TRIGGER_HIBERNATE] = STATE_HIBERNATING,
    [STATE_RUNNING][TRIGGER_IDLE] = STATE_HIBERNATING,
    [STATE_RUNNING][TRIGGER_REWIND] = STATE_HIBERNATED,
    [STATE_RUNNING][TRIGGER_LOST] = STATE_HIBERNATED,
    [STATE_RUNNING][TRIGGER_DELETE] = STATE_DELETING,

    [STATE_HIBERNATING][TRIGGER_WAKE] = STATE_HIBERNATING,
    [STATE_HIBERNATING][TRIGGER_HIBERNATE] = STATE_HIBERNATING,
    [STATE_HIBERNATING][TRIGGER_UPLOADED] = STATE_HIBERNATED,
    [STATE_HIBERNATING][TRIGGER_UPLOAD_FAILED] = STATE_RUNNING,
    [STATE_HIBERNATING][TRIGGER_LOST] = STATE_HIBERNATED,
    [STATE_HIBERNATING][TRIGGER_REWIND] = STATE_HIBERNATED,
    [STATE_HIBERNATING][TRIGGER_DELETE] = STATE_DELETING,

    [STATE_HIBERNATED][TRIGGER_WAKE] = STATE_STARTING,
    [STATE_HIBERNATED][TRIGGER_HIBERNATE] = STATE_HIBERNATED,
    [STATE_HIBERNATED][TRIGGER_REWIND] = STATE_HIBERNATED,
    [STATE_HIBERNATED][TRIGGER_LOCK_FOR_MOVE] = STATE_MOVING,
    [STATE_HIBERNATED][TRIGGER_DELETE] = STATE_DELETING,

    [STATE_MOVING][TRIGGER_UNLOCK_AFTER_MOVE] = STATE_HIBERNATED,

    [STATE_FAILED][TRIGGER_WAKE] = STATE_STARTING,
    [STATE_FAILED][TRIGGER_REWIND] = STATE_HIBERNATED,
    [STATE_FAILED][TRIGGER_LOCK_FOR_MOVE] = STATE_MOVING,
    [STATE_FAILED][TRIGGER_DELETE] = STATE_DELETING,

    [STATE_DELETING][TRIGGER_DELETE] = STATE_DELETING,
};

static gboolean trigger_is_current(const Stored__Runner *runner, const Trigger *trigger)
{
    if (trigger->epoch != runner->epoch || trigger->hibernation != runner->hibernation)
        return FALSE;
    if (trigger->kind == TRIGGER_PLACED)
        return !*runner->node;
    return trigger->kind != TRIGGER_STARTED || *runner->node;
}

static gboolean check(const Stored__Runner *runner, const Trigger *trigger, GError **error)
{
    gboolean allowed =
        (size_t)runner->state < G_N_ELEMENTS(next_state) && next_state[runner->state][trigger->kind];
    if (trigger->kind >= TRIGGER_PLACED)
        return (allowed && trigger_is_current(runner, trigger)) ||
               fail(error, ERR_ABORTED, "the runner has moved on");
    if (trigger->kind == TRIGGER_LOCK_FOR_MOVE && *runner->node)
        return fail(error, ERR_ABORTED, "the runner is on a node");
    if (!allowed && !lifecycle_check_here(runner, error))
        return FALSE;
    if (runner->state == STATE_DELETING && !allowed)
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" is being deleted", runner->name);
    if (!allowed)
        return fail(error, ERR_PRECONDITION, "runner \"%s\" is not running (its state is %s)%s%s",
                    runner->name, enum_word(&api__runner_state__descriptor, runner->state),
                    *runner->problem ? ": " : "", runner->problem);
    return TRUE;
}

static void wake(Stored__Runner *runner, const char *node)
{
    if (runner->state == STATE_HIBERNATED || runner->state == STATE_FAILED)
        runner->problem = "";
    runner->wake_wanted = TRUE;
    if (node && runner->state != STATE_RUNNING)
        runner->wanted_node = (char *)node;
}

static void leave_node(Stored__Runner *runner, Stored__StartReason next_start)
{
    runner->last_node = *runner->node ? runner->node : runner->last_node;
    runner->node = runner->node_problem = "";
    runner->frozen = FALSE;
    runner->start_reason = next_start;
}

static void forget_wake(Stored__Runner *runner)
{
    runner->wake_wanted = FALSE;
    runner->wanted_node = "";
}

gboolean lifecycle_apply(Stored__Runner *runner, const Trigger *trigger, GError **error)
{
    gboolean stores_disk = trigger->kind == TRIGGER_HIBERNATE || trigger->kind == TRIGGER_IDLE;
    if (!check(runner, trigger, error) ||
        (stores_disk && !lifecycle_check_not_ephemeral(runner, "hibernate", error)))
        return FALSE;
    switch (trigger->kind) {
    case TRIGGER_WAKE:
        wake(runner, trigger->node);
        break;
    case TRIGGER_HIBERNATE:
    case TRIGGER_IDLE:
        runner->only_if_idle = trigger->kind == TRIGGER_IDLE;
        runner->spares_input = trigger->spares_input;
        if (runner->state == STATE_RUNNING) {
            runner->hibernation++;
            runner->problem = "";
            forget_wake(runner);
        }
        break;
    case TRIGGER_REWIND:
        runner->wake_wanted |= runner->state == STATE_RUNNING || runner->state == STATE_STARTING;
        runner->problem = "";
        leave_node(runner, STORED__START_REASON__START_REASON_REWOUND);
        break;
    case TRIGGER_LOCK_FOR_MOVE:
        runner->wake_wanted |= runner->state == STATE_STARTING;
        runner->problem = "";
        break;
    case TRIGGER_PLACED:
        runner->epoch++;
        runner->n_ended_processes = 0;
        runner->node = (char *)trigger->node;
        break;
    case TRIGGER_UNPLACED:
        runner->node = "";
        break;
    case TRIGGER_STARTED:
        runner->problem = runner->next_node = "";
        forget_wake(runner);
        break;
    case TRIGGER_START_FAILED:
        runner->node = "";
        forget_wake(runner);
        break;
    case TRIGGER_UPLOADED:
        runner->stored_hibernation = runner->hibernation;
        leave_node(runner, STORED__START_REASON__START_REASON_WOKE);
        break;
    case TRIGGER_UPLOAD_FAILED:
        forget_wake(runner);
        break;
    case TRIGGER_LOST:
        runner->abandoned_epoch = runner->epoch;
        leave_node(runner, STORED__START_REASON__START_REASON_RECOVERED);
        break;
    default:
        break;
    }
    if (trigger->problem) {
        runner->problem = (char *)trigger->problem;
        runner->problem_reason = trigger->problem_reason ? (char *)trigger->problem_reason : "";
    }
    runner->state = next_state[runner->state][trigger->kind];
    /* A runner that has hibernated in order to move is locked at once, or the next input would wake it here.
     */
    if (runner->state == STATE_HIBERNATED && runner->move && runner->move->is_leaving &&
        trigger->kind != TRIGGER_UNLOCK_AFTER_MOVE)
        runner->state = STATE_MOVING;
    return TRUE;
}

Step lifecycle_next(const Stored__Runner *runner, gboolean has_inputs, gboolean node_is_lost)
{
    gboolean has_work = has_inputs || runner->wake_wanted;
    /* A runner with no work waits for its node, which may yet come back with the newer disk. */
    if (lifecycle_is_live(runner) && node_is_lost)
        return has_work ? STEP_RECOVER : STEP_NONE;
    switch (runner->state) {
    case STATE_STARTING:
        return *runner->node ? STEP_START : STEP_PLACE;
    case STATE_RUNNING:
        return runner->swap ? STEP_SWAP : STEP_NONE;
    case STATE_HIBERNATING:
        return STEP_SNAPSHOT;
    case STATE_HIBERNATED:
        return has_work ? STEP_WAKE : STEP_NONE;
    case STATE_DELETING:
        return STEP_DESTROY;
    default:
        return STEP_NONE;
    }
}

gboolean lifecycle_check_not_ephemeral(const Stored__Runner *runner, const char *what, GError **error)
{
    return !runner->spec->ephemeral ||
           fail(error, ERR_PRECONDITION,
                "runner \"%s\" is ephemeral: its disk never leaves its node, so it cannot %s", runner->name,
                what);
}

gboolean lifecycle_check_here(const Stored__Runner *runner, GError **error)
{
    return runner->state != STATE_MOVING ||
           fail(error, ERR_ELSEWHERE, "runner \"%s\" is moving %s region %s", runner->name,
                runner->move->is_incoming ? "from" : "to", runner->move->region);
}

gboolean lifecycle_is_incoming(const Stored__Runner *runner)
{
    return runner->move && runner->move->is_incoming;
}

gboolean lifecycle_has_gone_back(const Stored__Runner *runner)
{
    return runner->start_reason == STORED__START_REASON__START_REASON_RECOVERED ||
           runner->start_reason == STORED__START_REASON__START_REASON_FORKED ||
           runner->start_reason == STORED__START_REASON__START_REASON_REWOUND;
}

gboolean lifecycle_is_live(const Stored__Runner *runner)
{
    return runner->state == STATE_RUNNING || runner->state == STATE_HIBERNATING;
}

gboolean lifecycle_is_unplaceable(const Stored__Runner *runner)
{
    return runner->state == STATE_STARTING && !*runner->node && *runner->problem;
}

gboolean lifecycle_is_active(const Stored__Runner *runner, gboolean has_inputs)
{
    return lifecycle_is_live(runner) || lifecycle_next(runner, has_inputs, FALSE) != STEP_NONE;
}
