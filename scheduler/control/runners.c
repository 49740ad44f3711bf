#include "scheduler/control/runners.h"

#include "common/base/text.h"
#include "scheduler/control/await.h"
#include "scheduler/control/patience.h"
#include "scheduler/control/place.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/access.h"
#include "scheduler/state/catalog.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/images.h"
#include "scheduler/state/own_keys.h"
#include "scheduler/state/quota.h"
#include "scheduler/state/snapshots.h"
#include "scheduler/state/space.h"

/* The name may be taken and freed, or what a fork starts from may change. */
#define CREATE_ATTEMPTS 20
#define EXPIRED_AT_ONCE 256
#define THAW_TIMEOUT_MS 10000

static gboolean take_image(Change *change, const Stored__Template *template, GError **error)
{
    Stored__Runner *runner = &change->runner;
    if (!template->seed)
        return (runner->image = image_find(change->region, runner->tenant, runner->spec->image, change->txn,
                                           change->arena, error)) != NULL;
    runner->seed_id = template->seed->id;
    runner->image = template->seed->snapshot->image;
    snapshot_add(change, template->seed->snapshot);
    return TRUE;
}

gboolean runner_draft_from_template(Change *change, void *arg, GError **error)
{
    const Api__CreateRunnerInstanceRequest *request = arg;
    Stored__Runner *runner = &change->runner;
    const Stored__Template *template = catalog_get_template(
        change->region, runner->tenant, *request->template_ ? request->template_ : DEFAULT_TEMPLATE,
        change->txn, change->arena, error);
    if (!template)
        return FALSE;
    runner->owner = request->owner;
    runner->spec = template->template_;
    runner->template_egress = runner->spec->egress;
    runner->n_template_egress = runner->spec->n_egress;
    runner->bundle = template->bundle;
    if (template->settled) {
        runner->tried_rollout = template->settled->rollout;
        if (g_str_equal(runner->spec->code, template->settled->release->spec->code))
            runner->source_rollout = template->settled->rollout;
    }
    for (size_t i = 0; i < request->n_labels; i++)
        if (!spec_put_label(runner, request->labels[i]->key, request->labels[i]->value, change->arena, error))
            return FALSE;
    return take_image(change, template, error);
}

static gboolean draft_runner(Change *change, void *arg, GError **error)
{
    const Birth *birth = arg;
    Stored__Runner *runner = &change->runner;
    runner->idempotency_key = birth->idempotency_key;
    runner->wanted_node = birth->node;
    if (!birth->draft(change, birth->arg, error) || !spec_check_runner(runner, error) ||
        !access_check_pool(change->region->access, runner->tenant, runner->spec->pool, error) ||
        !own_key_issue(change, error) || !quota_check_birth(change, error) ||
        !quota_check_waking(change, error))
        return FALSE;
    runner->creator = runner->spec->ephemeral ? birth->creator : "";
    if (runner->spec->ttl_ms && runner->spec->ttl_ms != NEVER_MS)
        runner->expire_time_us = runner->create_time_us + (int64_t)runner->spec->ttl_ms * 1000;
    /* Placing it here saves a write. If no node fits, the reconciler waits for one, unless one was named. */
    return place_runner(change, (Hints){ 0 }, *birth->node ? error : NULL) || !*birth->node;
}

View *runner_find_created(Entry *entry, const char *idempotency_key, GError **error)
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

static View *create_record(Entry *entry, const Birth *birth, GError **error)
{
    g_autoptr(Held) turn = quota_take_turn(entry->region, entry->tenant);
    for (int attempt = 1;; attempt++) {
        g_autoptr(GError) cause = NULL;
        View *view = entry_create(entry, draft_runner, (void *)birth, &cause);
        if (!view && !error_is_transient(cause))
            view = runner_find_created(entry, birth->idempotency_key, error);
        if (view || *error)
            return view;
        if (attempt == CREATE_ATTEMPTS && error_is(cause, ERR_ABORTED))
            error_recode(&cause, ERR_UNAVAILABLE);
        if (!error_is(cause, ERR_ABORTED)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return NULL;
        }
    }
}

View *runner_bear(Entry *entry, const Birth *birth, GError **error)
{
    g_autoptr(View) view = create_record(entry, birth, error);
    if (!view)
        return NULL;
    gboolean has_started = view->runner->state != STATE_STARTING && view->runner->state != STATE_FAILED;
    return has_started || await_running(entry, &view, error) ? g_steal_pointer(&view) : NULL;
}

View *runner_create(Entry *entry, const Api__CreateRunnerInstanceRequest *request, char *creator,
                    GError **error)
{
    return runner_bear(entry,
                       &(Birth){ request->idempotency_key, request->node, runner_draft_from_template,
                                 (void *)request, creator },
                       error);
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
    trial.wanted_node = (char *)node;
    return name_check("node", node, error) && place_choose(entry->region, &trial, (Hints){ 0 }, arena, error);
}

View *runner_wake(Entry *entry, const char *node, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    if (!view ||
        (*node && !g_str_equal(view->runner->node, node) && !check_fit(entry, view->runner, node, error)))
        return NULL;
    if (!is_up(entry, view->runner) &&
        !(apply_cause(entry, &view, (Cause){ CAUSE_WAKE, .node = *node ? node : NULL }, error) &&
          await_running(entry, &view, error)))
        return NULL;
    return check_node(entry, view->runner, node, error) ? g_steal_pointer(&view) : NULL;
}

View *runner_thaw(Entry *entry, const char *node, GError **error)
{
    for (int64_t delay_ms = 5;; coro_back_off(&delay_ms, 250)) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(View) view = coro_check(error) ? runner_wake(entry, node, error) : NULL;
        if (!view || !view->runner->frozen)
            return g_steal_pointer(&view);
        if (fleet_call(entry->region->fleet, view->runner->node, "ThawRunner",
                       instance_of(view->runner, arena), THAW_TIMEOUT_MS, arena, error))
            return entry_read(entry, error);
        if (!error_is(*error, ERR_ABORTED))
            return NULL;
        g_clear_error(error); /* It has begun to hibernate. */
    }
}

/* FALSE with no error if the node has called the attempt off, since the runner was busy. */
static gboolean hibernate_once(Entry *entry, View **view, const Stored__Patience *patience, GError **error)
{
    if (!check_reachable(entry, (*view)->runner, error) ||
        !patience_await_turn(entry, view, patience, error) ||
        !apply_cause(entry, view, (Cause){ CAUSE_HIBERNATE, .spares_input = !patience_forces(patience) },
                     error))
        return FALSE;
    if ((*view)->runner->state == STATE_HIBERNATED)
        return TRUE;
    g_autoptr(View) begun = g_rc_box_acquire(*view);
    while ((*view)->runner->state == STATE_HIBERNATING &&
           (*view)->runner->hibernation == begun->runner->hibernation)
        if (!check_reachable(entry, (*view)->runner, error) || !await_progress(entry, view, error))
            return FALSE;

    const Stored__Runner *runner = (*view)->runner;
    gboolean has_left = runner->epoch != begun->runner->epoch || !*runner->node;
    if (runner->stored_hibernation >= begun->runner->hibernation) {
        /* The reconciler does this too, but the caller is to find the processes gone. */
        reconcile_stop(entry->region, begun->runner, begun->runner->node, FALSE);
        return TRUE;
    }
    return (has_left || *runner->problem) &&
           fail(error, ERR_ABORTED, "runner \"%s\" did not hibernate: %s", entry->name,
                *runner->problem ? runner->problem : "another call came between");
}

View *runner_hibernate(Entry *entry, const Stored__Patience *patience, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    while (view && view->runner->state == STATE_STARTING && !lifecycle_is_unplaceable(view->runner))
        if (!await_progress(entry, &view, error))
            return NULL;
    while (view && !*error)
        if (hibernate_once(entry, &view, patience, error))
            return g_steal_pointer(&view);
    return NULL;
}

gboolean runner_delete(Entry *entry, const char *id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) found = entry_read(entry, &cause);
    if (found && (!*id || g_str_equal(id, found->runner->id)) &&
        !space_prepare_deletion(entry->region, found->runner, error))
        return FALSE;
    g_autoptr(View) view =
        found ? reconcile_apply(entry, *id ? id : found->runner->id, &(Cause){ CAUSE_DELETE }, &cause) : NULL;
    if (!view)
        return (error_is(cause, ERR_NOT_FOUND) && (*id || found)) || fail_with(error, cause);
    /* Not left to the reconciler, which may be waiting for a node. */
    return reconcile_destroy(entry, view->runner, error);
}

static gboolean end_if_expired(Change *change, void *unused, GError **error)
{
    int64_t time_us = change->runner.expire_time_us;
    return !time_us || time_us > g_get_real_time() ||
           lifecycle_apply(&change->runner, &(Cause){ CAUSE_DELETE }, error);
}

gboolean runners_expire(Region *region, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdRange range = { KEYS_EXPIRY, key_numbered(arena, KEYS_EXPIRY, g_get_real_time()), EXPIRED_AT_ONCE };
    EtcdPage page;
    if (!etcd_read(region->etcd, &range, 1, arena, &page, error))
        return FALSE;
    for (size_t i = 0; i < page.count; i++) {
        const Stored__Pointer *pointer =
            etcd_decode(&page.pairs[i], &stored__pointer__descriptor, arena, error);
        if (!pointer)
            return FALSE;
        g_autoptr(GError) cause = NULL;
        g_autoptr(Entry) entry = entry_open(region, pointer->tenant, pointer->name);
        g_autoptr(View) view = entry_change(entry, end_if_expired, NULL, &cause);
        if (error_is_transient(cause))
            return fail_with(error, cause);
        reconcile_soon(entry);
    }
    return TRUE;
}
