#include "scheduler/control/runners.h"

#include "common/base/text.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/catalog.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/vaults.h"

/* How long a caller waits for a runner that no node takes. */
#define PATIENCE_MS 10000
/* A change of a node's state wakes no one. */
#define RECHECK_MS 250

static gboolean node_is_ready(const Entry *entry, const Stored__Runner *runner)
{
    return fleet_member(entry->region->fleet, runner->node).state == NODE_READY;
}

static gboolean is_unplaceable(const Stored__Runner *runner)
{
    return runner->state == STATE_STARTING && !*runner->node && *runner->problem;
}

static gboolean apply(Entry *entry, View **view, Cause cause, GError **error)
{
    View *after = reconcile_apply(entry, (*view)->runner->id, &cause, error);
    if (!after)
        return FALSE;
    view_release(*view);
    *view = after;
    return TRUE;
}

static gboolean await_progress(Entry *entry, View **view, GError **error)
{
    reconcile_if_due(entry, *view);
    return entry_await(entry, view, deadline_in(RECHECK_MS), error);
}

static gboolean await_running(Entry *entry, View **view, GError **error)
{
    for (int64_t deadline = FOREVER;;) {
        const Stored__Runner *runner = (*view)->runner;
        if (runner->state == STATE_RUNNING && node_is_ready(entry, runner))
            return TRUE;
        if (runner->state == STATE_FAILED)
            return fail(error, ERR_PRECONDITION, "runner \"%s\" could not start: %s", runner->name,
                        runner->problem);
        if (is_unplaceable(runner)) {
            deadline = MIN(deadline, deadline_in(PATIENCE_MS));
            if (deadline_passed(deadline))
                return fail(error, ERR_UNAVAILABLE, "runner \"%s\" is still waiting to start: %s",
                            runner->name, runner->problem);
        }
        gboolean on_its_way =
            runner->state == STATE_STARTING || (runner->wake_wanted && runner->state != STATE_DELETING);
        if (!(on_its_way ? await_progress(entry, view, error)
                         : apply(entry, view, (Cause){ CAUSE_WAKE }, error)))
            return FALSE;
    }
}

static Stored__Runner *draft_runner(const Entry *entry, const Api__CreateRunnerInstanceRequest *request,
                                    Arena *arena, GError **error)
{
    const char *template_name = *request->template_ ? request->template_ : DEFAULT_TEMPLATE;
    const Stored__Template *template =
        catalog_get_template(entry->region, entry->tenant, template_name, arena, error);
    const Vault *vault = template && spec_check_fit(template->template_, request->owner, error)
                             ? vaults_get(entry->region->vaults, entry->tenant, error)
                             : NULL;
    if (!vault)
        return NULL;
    g_autofree char *id = random_hex(12);
    Stored__Runner *runner = message_new(arena, &stored__runner__descriptor);
    runner->version = FORMAT_VERSION;
    runner->tenant = (char *)entry->tenant;
    runner->name = request->name;
    runner->id = arena_strdup(arena, id);
    runner->owner = request->owner;
    runner->create_time_us = g_get_real_time();
    runner->idempotency_key = request->idempotency_key;
    runner->spec = template->template_;
    runner->code_digest = template->code_digest;
    runner->key_id = (char *)vault->key.id;
    runner->state = STATE_STARTING;
    runner->wanted_node = request->node;
    for (size_t i = 0; i < request->n_labels; i++) {
        Stored__Runner__LabelsEntry *label = message_new(arena, &stored__runner__labels_entry__descriptor);
        label->key = request->labels[i]->key;
        label->value = request->labels[i]->value;
        message_append(arena, runner, labels, label);
    }
    return runner;
}

static View *create_record(Entry *entry, const Api__CreateRunnerInstanceRequest *request, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Runner *runner = draft_runner(entry, request, arena, error);
    if (!runner)
        return NULL;
    /* Placing it here saves a write. If no node fits, the reconciler waits for one, unless one was named. */
    if (!reconcile_place(entry->region, runner, NULL, arena, *request->node ? error : NULL) && *request->node)
        return NULL;
    return entry_create(entry, runner, error);
}

/* The runner that an earlier copy of the request made. NULL with no error if the name is free. */
static View *find_created(Entry *entry, const char *idempotency_key, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    if (error_is(*error, ERR_NOT_FOUND))
        g_clear_error(error);
    if (!view || (*idempotency_key && g_str_equal(view->runner->idempotency_key, idempotency_key)))
        return g_steal_pointer(&view);
    error_set(error, ERR_EXISTS, "runner \"%s\" exists already; delete it, or choose another name",
              entry->name);
    return NULL;
}

View *runner_create(Entry *entry, const Api__CreateRunnerInstanceRequest *request, GError **error)
{
    if (!spec_check_create(request, error))
        return NULL;
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = create_record(entry, request, &cause);
    if (!view && !error_is_transient(cause))
        view = find_created(entry, request->idempotency_key, error);
    if (!view) {
        if (error_is(cause, ERR_ABORTED)) /* The name was taken, and is free again. */
            error_recode(&cause, ERR_UNAVAILABLE);
        if (!*error)
            g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }
    gboolean has_started = view->runner->state != STATE_STARTING && view->runner->state != STATE_FAILED;
    return has_started || await_running(entry, &view, error) ? g_steal_pointer(&view) : NULL;
}

static gboolean check_node(const Entry *entry, const Stored__Runner *runner, const char *node, GError **error)
{
    return !*node || g_str_equal(runner->node, node) ||
           fail(error, ERR_PRECONDITION, "runner \"%s\" is running on %s; hibernate it first", entry->name,
                runner->node);
}

static gboolean check_fit(const Entry *entry, const Stored__Runner *runner, const char *node, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Runner trial = *runner;
    trial.state = STATE_STARTING;
    trial.node = "";
    trial.wanted_node = (char *)node;
    return name_check("node", node, error) && reconcile_place(entry->region, &trial, NULL, arena, error);
}

View *runner_wake(Entry *entry, const char *node, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    if (!view ||
        (*node && !g_str_equal(view->runner->node, node) && !check_fit(entry, view->runner, node, error)))
        return NULL;
    gboolean is_up = view->runner->state == STATE_RUNNING && node_is_ready(entry, view->runner);
    if (!is_up && !(apply(entry, &view, (Cause){ CAUSE_WAKE, .node = *node ? node : NULL }, error) &&
                    await_running(entry, &view, error)))
        return NULL;
    return check_node(entry, view->runner, node, error) ? g_steal_pointer(&view) : NULL;
}

static gboolean check_reachable(const Entry *entry, const Stored__Runner *runner, GError **error)
{
    return !lifecycle_is_live(runner) || node_is_ready(entry, runner) ||
           fail(error, ERR_UNAVAILABLE, "runner \"%s\" is on node %s, which is unreachable", runner->name,
                runner->node);
}

static int64_t snapshot_time(const Stored__Runner *runner)
{
    return runner->snapshot ? runner->snapshot->time_us : 0;
}

View *runner_hibernate(Entry *entry, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    while (view && view->runner->state == STATE_STARTING && !is_unplaceable(view->runner))
        if (!await_progress(entry, &view, error))
            return NULL;
    if (!view || !check_reachable(entry, view->runner, error) ||
        !apply(entry, &view, (Cause){ CAUSE_HIBERNATE }, error))
        return NULL;
    if (view->runner->state == STATE_HIBERNATED)
        return g_steal_pointer(&view);

    g_autoptr(View) begun = g_rc_box_acquire(view);
    while (view->runner->state == STATE_HIBERNATING && view->runner->upload == begun->runner->upload)
        if (!check_reachable(entry, view->runner, error) || !await_progress(entry, &view, error))
            return NULL;
    if (snapshot_time(view->runner) == snapshot_time(begun->runner)) {
        error_set(error, ERR_ABORTED, "runner \"%s\" did not hibernate: %s", entry->name,
                  *view->runner->problem ? view->runner->problem : "another call came between");
        return NULL;
    }
    /* The reconciler does this too, but the caller is to find the processes gone. */
    reconcile_stop(entry->region, begun->runner, begun->runner->node, FALSE);
    return g_steal_pointer(&view);
}

gboolean runner_delete(Entry *entry, const char *id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) found = entry_read(entry, &cause);
    g_autoptr(View) view =
        found ? reconcile_apply(entry, *id ? id : found->runner->id, &(Cause){ CAUSE_DELETE }, &cause) : NULL;
    if (!view)
        return (error_is(cause, ERR_NOT_FOUND) && (*id || found)) || fail_with(error, cause);
    /* Not left to the reconciler, which may be waiting for a node. */
    return reconcile_destroy(entry, view->runner, error);
}
