#include "scheduler/state/runners/indexes.h"

#include "common/base/text.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/cluster/fleet.h"

/* Each returns the key that the runner needs now, or NULL. */
typedef char *(*KeyFunc)(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena);

static char *member_key(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena)
{
    return key_of_member(arena, KEYS_MEMBERS, runner);
}

/* Nothing falls due while a runner is locked for a move. */
static char *timed_key(const char *prefix, int64_t time_us, const Stored__Runner *runner, Arena *arena)
{
    return time_us && runner->state != STATE_MOVING
               ? arena_printf(arena, "%s/%s/%s", key_numbered(arena, prefix, time_us), runner->tenant,
                              runner->name)
               : NULL;
}

static char *due_key(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena)
{
    return timed_key(KEYS_DUE, mailbox->due_us, runner, arena);
}

static char *expiry_key(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena)
{
    return timed_key(KEYS_EXPIRY, runner->expire_time_us, runner, arena);
}

static char *departure_key(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena)
{
    return runner->move && !runner->move->is_incoming
               ? key_named(arena, KEYS_DEPARTURES, runner->tenant, runner->name)
               : NULL;
}

/* So that the runners in these two states, which are not active, can be counted. */
static char *state_key(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena)
{
    const char *prefix = runner->state == STATE_FAILED   ? KEYS_FAILED
                         : runner->state == STATE_MOVING ? KEYS_LOCKED_FOR_MOVE
                                                         : NULL;
    return prefix ? key_named(arena, prefix, runner->tenant, runner->name) : NULL;
}

static char *rollout_failure_key(const Stored__Runner *runner, const Stored__Mailbox *mailbox, Arena *arena)
{
    if (!runner->tried_rollout || !*runner->rollout_problem)
        return NULL;
    const char *folder = key_of_failures(arena, runner->tenant, runner->spec->name, runner->tried_rollout);
    return arena_printf(arena, "%s%s", folder, runner->name);
}

static char *left_key(const char *node, const char *tenant, const char *id, Arena *arena)
{
    return arena_printf(arena, KEYS_LEFT "%s/%s/%s", node, tenant, id);
}

void indexes_update(const RunnerChange *change)
{
    static const KeyFunc kinds[] = { member_key,    due_key,   expiry_key,
                                     departure_key, state_key, rollout_failure_key };
    const Stored__Runner *before = change->before->runner, *after = change->remove ? NULL : &change->runner;
    Stored__IndexEntry pointer = STORED__INDEX_ENTRY__INIT;
    pointer.version = FORMAT_VERSION;
    pointer.tenant = change->runner.tenant;
    pointer.name = change->runner.name;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        const char *old = before ? kinds[i](before, change->before->mailbox, change->arena) : NULL;
        const char *new = after ? kinds[i](after, &change->mailbox, change->arena) : NULL;
        if (old && g_strcmp0(old, new) != 0)
            txn_delete(change->txn, old, NULL);
        if (new &&g_strcmp0(old, new) != 0)
            txn_put(change->txn, new, &pointer, 0);
    }
    if (before && *before->node && !(after && g_str_equal(before->node, after->node)))
        txn_put(change->txn, left_key(before->node, before->tenant, before->id, change->arena), &pointer, 0);
}

/* The record is read first, since the key is written as it changes. */
gboolean indexes_has_been_on(SchedulerContext *context, const char *node, const char *tenant,
                             const char *name, const char *id, gboolean *has_been, GError **error)
{
    const ActiveRunner *active = fleet_find_active(context->fleet, tenant, name);
    *has_been = active && g_str_equal(active->id, id) && g_str_equal(active->node, node);
    if (*has_been || !spec_is_name(name) || !spec_is_name(id))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    const Stored__Runner *runner = etcd_get(context->etcd, key_named(arena, KEYS_RUNNERS, tenant, name),
                                            &stored__runner__descriptor, arena, error);
    *has_been = runner && g_str_equal(runner->id, id) && g_str_equal(runner->node, node);
    if (*error || *has_been)
        return !*error;
    const Stored__IndexEntry *left = etcd_get(context->etcd, left_key(node, tenant, id, arena),
                                              &stored__index_entry__descriptor, arena, error);
    *has_been = left && g_str_equal(left->name, name);
    return !*error;
}
