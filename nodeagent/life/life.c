#include "nodeagent/life/life.h"

#include <inttypes.h>

typedef struct {
    LifeState next;
    LifeAction action;
} Step;

/* An empty cell refuses the event. Orders wait until the action under way has ended, so the states in the
 * middle of an action have no cells for them. */
static const Step steps[LIFE_STATE_COUNT][LIFE_EVENT_COUNT] = {
    // clang-format off
    [LIFE_CACHED][ON_START]                  = { LIFE_PROVISIONING, ACT_PROVISION },
    [LIFE_CACHED][ON_PREPARE]                = { LIFE_PROVISIONING, ACT_PROVISION },
    [LIFE_CACHED][ON_STOP]                   = { LIFE_CACHED,       ACT_TIDY },
    [LIFE_CACHED][ON_STALE]                  = { LIFE_CACHED,       ACT_STOP_SOON },
    [LIFE_CACHED][ON_REMOVED]                = { LIFE_REMOVED,      ACT_NOTHING },

    [LIFE_PROVISIONING][ON_PROVISIONED]      = { LIFE_LAUNCHING,    ACT_LAUNCH },
    [LIFE_PROVISIONING][ON_PREPARED]         = { LIFE_CACHED,       ACT_NOTHING },
    [LIFE_PROVISIONING][ON_START_FAILED]     = { LIFE_CACHED,       ACT_NOTHING },

    [LIFE_LAUNCHING][ON_LAUNCHED]            = { LIFE_RUNNING,      ACT_RUN },
    [LIFE_LAUNCHING][ON_START_FAILED]        = { LIFE_STALE,        ACT_END },
    [LIFE_LAUNCHING][ON_STALE]               = { LIFE_STALE,        ACT_STOP_SOON },

    [LIFE_FOUND][ON_CONFIRMED]               = { LIFE_RUNNING,      ACT_RUN },
    [LIFE_FOUND][ON_START]                   = { LIFE_STALE,        ACT_END },
    [LIFE_FOUND][ON_HIBERNATE]               = { LIFE_SUSPENDING,   ACT_SUSPEND },
    [LIFE_FOUND][ON_STOP]                    = { LIFE_STALE,        ACT_END },
    [LIFE_FOUND][ON_STALE]                   = { LIFE_STALE,        ACT_STOP_SOON },
    [LIFE_FOUND][ON_DISK_FAILED]             = { LIFE_FOUND,        ACT_REPAIR_SOON },

    [LIFE_RUNNING][ON_START]                 = { LIFE_STALE,        ACT_END },
    [LIFE_RUNNING][ON_HIBERNATE]             = { LIFE_SUSPENDING,   ACT_SUSPEND },
    [LIFE_RUNNING][ON_STOP]                  = { LIFE_STALE,        ACT_END },
    [LIFE_RUNNING][ON_STALE]                 = { LIFE_STALE,        ACT_STOP_SOON },
    [LIFE_RUNNING][ON_DISK_FAILED]           = { LIFE_RUNNING,      ACT_REPAIR_SOON },
    [LIFE_RUNNING][ON_REPAIR]                = { LIFE_REPAIRING,    ACT_REPAIR },

    [LIFE_REPAIRING][ON_REPAIRED]            = { LIFE_RUNNING,      ACT_RUN },
    [LIFE_REPAIRING][ON_REPAIR]              = { LIFE_REPAIRING,    ACT_REPAIR },
    [LIFE_REPAIRING][ON_REPAIR_GIVEN_UP]     = { LIFE_REPAIRING,    ACT_NOTHING },
    [LIFE_REPAIRING][ON_START]               = { LIFE_STALE,        ACT_END },
    [LIFE_REPAIRING][ON_STOP]                = { LIFE_STALE,        ACT_END },
    [LIFE_REPAIRING][ON_STALE]               = { LIFE_STALE,        ACT_STOP_SOON },

    [LIFE_SUSPENDING][ON_SUSPENDED]          = { LIFE_UPLOADING,    ACT_UPLOAD },
    [LIFE_SUSPENDING][ON_STALE]              = { LIFE_STALE,        ACT_STOP_SOON },
    [LIFE_SUSPENDING][ON_DISK_FAILED]        = { LIFE_SUSPENDING,   ACT_REPAIR_SOON },

    [LIFE_UPLOADING][ON_UPLOADED]            = { LIFE_HIBERNATED,   ACT_NOTHING },
    [LIFE_UPLOADING][ON_HIBERNATION_FAILED]  = { LIFE_RUNNING,      ACT_RUN },
    [LIFE_UPLOADING][ON_STALE]               = { LIFE_STALE,        ACT_STOP_SOON },
    [LIFE_UPLOADING][ON_DISK_FAILED]         = { LIFE_UPLOADING,    ACT_REPAIR_SOON },

    [LIFE_HIBERNATED][ON_HIBERNATE]          = { LIFE_HIBERNATED,   ACT_NOTHING }, /* Schedulers ask again. */
    [LIFE_HIBERNATED][ON_START]              = { LIFE_STALE,        ACT_END },
    [LIFE_HIBERNATED][ON_STOP]               = { LIFE_STALE,        ACT_END },
    [LIFE_HIBERNATED][ON_STALE]              = { LIFE_STALE,        ACT_STOP_SOON },
    [LIFE_HIBERNATED][ON_DISK_FAILED]        = { LIFE_HIBERNATED,   ACT_NOTHING },

    [LIFE_STALE][ON_ENDED]                   = { LIFE_CACHED,       ACT_TIDY },
    [LIFE_STALE][ON_START]                   = { LIFE_STALE,        ACT_END },
    [LIFE_STALE][ON_STOP]                    = { LIFE_STALE,        ACT_END },
    [LIFE_STALE][ON_STALE]                   = { LIFE_STALE,        ACT_STOP_SOON },
    [LIFE_STALE][ON_DISK_FAILED]             = { LIFE_STALE,        ACT_NOTHING },
    /* An epoch can end in the middle of an action. The action then finishes, and nothing runs after it. */
    [LIFE_STALE][ON_LAUNCHED]                = { LIFE_STALE,        ACT_NOTHING },
    [LIFE_STALE][ON_START_FAILED]            = { LIFE_STALE,        ACT_END },
    [LIFE_STALE][ON_UPLOADED]                = { LIFE_STALE,        ACT_NOTHING },
    [LIFE_STALE][ON_HIBERNATION_FAILED]      = { LIFE_STALE,        ACT_NOTHING },
    [LIFE_STALE][ON_REPAIRED]                = { LIFE_STALE,        ACT_NOTHING },
    // clang-format on
};

/* ---- Events */

InstanceLife life_recover(uint64_t epoch, uint64_t stored_hibernation, uint64_t failed_hibernation)
{
    if (!epoch)
        return (InstanceLife){ .state = LIFE_CACHED };
    return (InstanceLife){ .state = stored_hibernation ? LIFE_HIBERNATED : LIFE_FOUND,
                           .epoch = epoch,
                           .stored_hibernation = stored_hibernation,
                           .failed_hibernation = failed_hibernation };
}

LifeAction life_apply(InstanceLife *life, LifeEvent event)
{
    Step step = steps[life->state][event];
    if (step.action == ACT_REFUSE || (event == ON_DISK_FAILED && life->health != HEALTH_SOUND) ||
        (event == ON_REPAIR && life->health != HEALTH_FAILED))
        return ACT_REFUSE;

    life->state = step.next;
    switch (event) {
    case ON_PROVISIONED:
        life->epoch = life->next_epoch;
        life->next_epoch = 0;
        break;
    case ON_START_FAILED:
        life->next_epoch = 0;
        break;
    case ON_UPLOADED:
        life->stored_hibernation = MAX(life->stored_hibernation, life->hibernation);
        life->hibernation = 0;
        break;
    case ON_HIBERNATION_FAILED:
        life->failed_hibernation = MAX(life->failed_hibernation, life->hibernation);
        life->hibernation = 0;
        break;
    case ON_ENDED:
        *life = (InstanceLife){ .state = step.next, .ended_epoch = MAX(life->ended_epoch, life->epoch) };
        break;
    case ON_DISK_FAILED:
        life->health = HEALTH_FAILED;
        break;
    case ON_REPAIRED:
        life->health = HEALTH_SOUND;
        break;
    case ON_REPAIR_GIVEN_UP:
        life->health = HEALTH_BROKEN;
        break;
    default:
        break;
    }
    return step.action;
}

LifeAction life_start(InstanceLife *life, uint64_t epoch, uint64_t abandoned_epoch, GError **error)
{
    gboolean is_over = epoch < life->epoch || epoch <= life->ended_epoch;
    if (!is_over && epoch == life->epoch)
        return ACT_NOTHING;
    LifeAction action = is_over ? ACT_REFUSE : life_apply(life, ON_START);
    if (action == ACT_REFUSE)
        error_set(error, ERR_ABORTED, "epoch %" PRIu64 " is over", epoch);
    else if (action == ACT_END)
        life_note_abandoned(life, abandoned_epoch);
    else
        life->next_epoch = epoch;
    return action;
}

LifeAction life_prepare(InstanceLife *life, uint64_t epoch, GError **error)
{
    LifeAction action = epoch ? ACT_REFUSE : life_apply(life, ON_PREPARE);
    if (action == ACT_REFUSE)
        error_set(error, ERR_ABORTED, "the runner has an instance here");
    return action;
}

LifeAction life_stop(InstanceLife *life, uint64_t epoch)
{
    return life->epoch > epoch ? ACT_REFUSE : life_apply(life, ON_STOP);
}

/* A hibernation that is sure to fail is declined before any process is disturbed. */
static gboolean check_hibernation_possible(const InstanceLife *life, const HibernationOrder *order,
                                           GError **error)
{
    if (order->only_if_idle && !order->is_idle)
        return fail(error, ERR_PRECONDITION, "the runner is not idle");
    if (order->spares_input && order->has_input)
        return fail(error, ERR_PRECONDITION, "the runner is in a turn");
    if (life->health != HEALTH_SOUND && !life_check_usable(life, order->node_freezes, error)) {
        error_recode(error, ERR_ABORTED);
        return FALSE;
    }
    return !order->obstacle || fail(error, ERR_ABORTED, "%s", order->obstacle->message);
}

LifeAction life_hibernate(InstanceLife *life, const HibernationOrder *order, GError **error)
{
    gboolean is_here = life->epoch && life->epoch == order->epoch && life->state != LIFE_STALE;
    /* A copy of a failed order may still be on its way from another scheduler, and must fail too. */
    if (is_here && order->hibernation <= life->failed_hibernation) {
        error_set(error, order->only_if_idle || order->spares_input ? ERR_PRECONDITION : ERR_ABORTED,
                  "the hibernation has failed");
        return ACT_REFUSE;
    }
    if (is_here && !life->stored_hibernation && !check_hibernation_possible(life, order, error)) {
        life->failed_hibernation = order->hibernation;
        return ACT_DECLINE;
    }
    LifeAction action = is_here ? life_apply(life, ON_HIBERNATE) : ACT_REFUSE;
    if (action == ACT_REFUSE)
        error_set(error, ERR_NOT_FOUND, "the instance is not here");
    if (action == ACT_SUSPEND)
        life->hibernation = order->hibernation;
    return action;
}

void life_note_abandoned(InstanceLife *life, uint64_t abandoned_epoch)
{
    if (life->epoch && life->epoch <= abandoned_epoch)
        life->fate = MAX(life->fate, WORK_ABANDONED);
}

void life_note_unknown(InstanceLife *life, uint64_t epoch)
{
    if (life->epoch && life->epoch == epoch)
        life->fate = WORK_UNKNOWN;
}

gboolean life_set_frozen(InstanceLife *life, FreezeReason reason, gboolean is_frozen)
{
    unsigned before = life->freezes;
    life->freezes = is_frozen ? before | reason : before & ~reason;
    return life->freezes != before;
}

/* ---- Questions */

unsigned life_freeze_reasons(const InstanceLife *life, unsigned node_freezes)
{
    unsigned reasons = life->freezes | node_freezes;
    if (life->state == LIFE_UPLOADING || life->stored_hibernation)
        reasons |= FROZEN_HIBERNATING;
    if (life->state == LIFE_STALE)
        reasons |= FROZEN_STALE;
    if (life->health != HEALTH_SOUND)
        reasons |= FROZEN_DISK_FAILED;
    return reasons;
}

gboolean life_is_running(const InstanceLife *life, uint64_t epoch, unsigned node_freezes)
{
    return life->state == LIFE_RUNNING && life->epoch == epoch && !(node_freezes & FROZEN_NO_LEASE);
}

gboolean life_is_usable(const InstanceLife *life, unsigned node_freezes)
{
    return !(life_freeze_reasons(life, node_freezes) &
             (FROZEN_GROWING | FROZEN_NODE_FULL | FROZEN_DISK_FAILED));
}

gboolean life_check_usable(const InstanceLife *life, unsigned node_freezes, GError **error)
{
    unsigned reasons = life_freeze_reasons(life, node_freezes);
    if (reasons & FROZEN_GROWING)
        return fail(error, ERR_EXHAUSTED,
                    "the node is short of disk space, and has frozen this runner since it kept growing; "
                    "free some, or hibernate the runner with --force");
    if (reasons & FROZEN_NODE_FULL)
        return fail(error, ERR_EXHAUSTED, LIFE_NO_SPACE_MESSAGE);
    if (reasons & FROZEN_DISK_FAILED)
        return fail(error, ERR_EXHAUSTED,
                    "a write to the runner's disk has failed on its node; the runner starts again on that "
                    "disk once the node is healthy");
    return TRUE;
}

gboolean life_check_snapshot(const InstanceLife *life, uint64_t epoch, GError **error)
{
    if (life->epoch != epoch || !life_holds_resources(life))
        return fail(error, ERR_ABORTED, "the runner is not running here");
    if (life->health != HEALTH_SOUND)
        return fail(error, ERR_UNAVAILABLE, "the disk has had I/O errors, and is not repaired yet");
    return TRUE;
}

gboolean life_needs_repair(const InstanceLife *life, uint64_t epoch)
{
    return life->epoch == epoch && life->health == HEALTH_FAILED && life_holds_resources(life);
}

gboolean life_holds_resources(const InstanceLife *life)
{
    return life->epoch && life->state != LIFE_STALE && life->state != LIFE_HIBERNATED;
}

gboolean life_is_awake(const InstanceLife *life)
{
    return life->next_epoch || (life_holds_resources(life) && life->state != LIFE_UPLOADING);
}

Disposal life_dispose(const InstanceLife *life, gboolean is_ephemeral, const char **reason)
{
    *reason = NULL;
    /* The owner of an ephemeral runner was promised that its disk goes with it. */
    if (is_ephemeral || (life->fate == WORK_STORED && life->health != HEALTH_BROKEN))
        return DISPOSE_AS_CACHE;
    if (life->health == HEALTH_BROKEN) {
        *reason = "its file system is damaged";
        return DISPOSE_SET_ASIDE;
    }
    if (life->fate == WORK_UNKNOWN) {
        *reason = "etcd does not know this instance of its runner";
        return DISPOSE_SET_ASIDE;
    }
    /* After a hibernation the disk equals a snapshot that no scheduler has committed, so comparing them would
     * prove nothing. */
    *reason = "its runner has gone back to a snapshot";
    return life->stored_hibernation ? DISPOSE_SET_ASIDE : DISPOSE_SET_ASIDE_IF_CHANGED;
}
