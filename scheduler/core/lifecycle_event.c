#include "scheduler/core/lifecycle_event.h"

#include "common/base/message.h"
#include "scheduler/core/lifecycle.h"

#define HAPPENED(name) API__LIFECYCLE_KIND__LIFECYCLE_KIND_##name
#define REASON(name) STORED__START_REASON__START_REASON_##name

static Api__LifecycleKind kind_of_stop(const Stored__Runner *before, const Stored__Runner *after)
{
    if (after->stored_hibernation != before->stored_hibernation)
        return HAPPENED(HIBERNATED);
    if (after->start_reason == REASON(REWOUND))
        return before->state != STATE_HIBERNATED || before->start_reason != after->start_reason ||
                       before->start_disk_seq != after->start_disk_seq
                   ? HAPPENED(REWOUND)
                   : HAPPENED(UNSPECIFIED);
    return lifecycle_is_live(before) ? HAPPENED(RECOVERED) : HAPPENED(UNSPECIFIED);
}

static Api__LifecycleKind kind_of_change(const Stored__Runner *before, const Stored__Runner *after)
{
    switch (after->state) {
    case STATE_STARTING:
        return *after->problem && !*before->problem ? HAPPENED(WAITING) : HAPPENED(UNSPECIFIED);
    case STATE_FAILED:
        return before->state != STATE_FAILED ? HAPPENED(FAILED) : HAPPENED(UNSPECIFIED);
    case STATE_HIBERNATED:
        return kind_of_stop(before, after);
    default:
        break;
    }
    if (before->state == STATE_STARTING && after->state == STATE_RUNNING)
        return HAPPENED(STARTED);
    if (after->done_swap != before->done_swap)
        return HAPPENED(SWAPPED);
    if (after->state == STATE_RUNNING && after->frozen != before->frozen)
        return after->frozen ? HAPPENED(FROZEN) : HAPPENED(THAWED);
    return HAPPENED(UNSPECIFIED);
}

Api__LifecycleEvent lifecycle_event_of_runner(const Stored__Runner *before, const Stored__Runner *after)
{
    const Stored__Runner *runner = after ? after : before;
    g_assert(runner);
    Api__LifecycleEvent event = API__LIFECYCLE_EVENT__INIT;
    event.kind = !before ? HAPPENED(CREATED) : !after ? HAPPENED(DELETED) : kind_of_change(before, after);
    if (lifecycle_is_incoming(runner)) {
        event.kind = HAPPENED(UNSPECIFIED);
    } else if (before && before->state == STATE_MOVING) {
        event.kind = !after                          ? HAPPENED(MOVED_OUT)
                     : lifecycle_is_incoming(before) ? HAPPENED(MOVED_IN)
                                                     : HAPPENED(UNSPECIFIED);
        event.detail = before->move->region;
    }
    event.runner = runner->name;
    event.runner_id = runner->id;
    event.epoch = runner->epoch;
    event.node = *runner->node || !before ? runner->node : before->node;
    if (event.kind == HAPPENED(STARTED))
        event.detail = (char *)enum_word(&stored__start_reason__descriptor, runner->start_reason);
    else if (event.kind == HAPPENED(SWAPPED))
        event.detail = runner->spec->code;
    else if (event.kind == HAPPENED(WAITING) || event.kind == HAPPENED(FAILED))
        event.detail = runner->problem;
    return event;
}

static Api__DrainState drain_state(const Stored__Node *node)
{
    return node->drain ? node->drain->state : API__DRAIN_STATE__DRAIN_STATE_UNSPECIFIED;
}

static Api__LifecycleKind kind_of_node_change(const Stored__Node *before, const Stored__Node *after)
{
    static const Api__LifecycleKind of_drain[] = {
        [API__DRAIN_STATE__DRAIN_STATE_DRAINING] = HAPPENED(NODE_DRAINING),
        [API__DRAIN_STATE__DRAIN_STATE_DRAINED] = HAPPENED(NODE_DRAINED),
        [API__DRAIN_STATE__DRAIN_STATE_FAILED] = HAPPENED(NODE_DRAIN_FAILED),
    };
    if (after->removed)
        return before && !before->removed ? HAPPENED(NODE_REMOVED) : HAPPENED(UNSPECIFIED);
    if (!before || after->join_time_us != before->join_time_us)
        return HAPPENED(NODE_READY);
    if (after->lost && !before->lost && drain_state(after) != API__DRAIN_STATE__DRAIN_STATE_DRAINED)
        return HAPPENED(NODE_LOST);
    if (after->drain && drain_state(after) != drain_state(before) &&
        (size_t)drain_state(after) < G_N_ELEMENTS(of_drain))
        return of_drain[drain_state(after)];
    if (after->cordoned != before->cordoned)
        return after->cordoned ? HAPPENED(NODE_CORDONED) : HAPPENED(NODE_UNCORDONED);
    return HAPPENED(UNSPECIFIED);
}

Api__LifecycleEvent lifecycle_event_of_node(const Stored__Node *before, const Stored__Node *after)
{
    Api__LifecycleEvent event = API__LIFECYCLE_EVENT__INIT;
    if (after) {
        event.kind = kind_of_node_change(before, after);
        event.node = after->name;
    }
    return event;
}
