#include "scheduler/control/requests/create.h"

#include "common/base/text.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/encryption/own_keys.h"
#include "scheduler/state/runners/snapshots.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/quota.h"

/* Between two attempts the name may be taken and freed, or what a fork starts from may change. */
#define CREATE_ATTEMPTS 20

static gboolean take_image(RunnerChange *change, const Stored__Template *template, GError **error)
{
    Stored__Runner *runner = &change->runner;
    if (!template->seed)
        return (runner->image = image_find(change->context, runner->tenant, runner->spec->image, change->txn,
                                           change->arena, error)) != NULL;
    runner->seed_id = template->seed->id;
    runner->image = template->seed->snapshot->image;
    snapshot_add(change, template->seed->snapshot);
    return TRUE;
}

gboolean runner_fill_from_template(RunnerChange *change, void *arg, GError **error)
{
    const Api__CreateRunnerInstanceRequest *request = arg;
    Stored__Runner *runner = &change->runner;
    const Stored__Template *template = catalog_get_template(
        change->context, runner->tenant, *request->template_ ? request->template_ : DEFAULT_TEMPLATE,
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

RunnerView *runner_find_created(RunnerHandle *handle, const char *idempotency_key, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(handle, error);
    if (error_is(*error, ERR_NOT_FOUND))
        g_clear_error(error);
    if (!view || (*idempotency_key && g_str_equal(view->runner->idempotency_key, idempotency_key)))
        return g_steal_pointer(&view);
    error_set(error, ERR_EXISTS, "runner \"%s\" exists already; delete it, or choose another name",
              handle->name);
    return NULL;
}

/* Fills in the runner, checks it against its tenant's limits, places it and commits it. */
static RunnerView *try_create(RunnerHandle *handle, const CreateOptions *options, GError **error)
{
    g_autoptr(NewRunner) draft = new_runner_begin(handle);
    RunnerChange *change = &draft->change;
    Stored__Runner *runner = &change->runner;
    runner->idempotency_key = options->idempotency_key;
    runner->wanted_node = options->node;
    if (!options->fill(change, options->arg, error) || !spec_check_runner(runner, error) ||
        !access_check_pool(change->context->access, runner->tenant, runner->spec->pool, error) ||
        !own_key_issue(change, error) || !quota_check_create(change, error) ||
        !quota_check_waking(change, error))
        return NULL;
    runner->creator = runner->spec->ephemeral ? options->creator : "";
    if (runner->spec->ttl_ms && runner->spec->ttl_ms != NEVER_MS)
        runner->expire_time_us = runner->create_time_us + (int64_t)runner->spec->ttl_ms * 1000;

    /* Placing the runner here saves a write. If no node fits, the reconciler waits for one, unless the caller
     * has named a node. */
    g_autoptr(GError) unplaced = NULL;
    if (!place_runner(change, (PlacementHints){ 0 }, &unplaced) && *options->node) {
        g_propagate_error(error, g_steal_pointer(&unplaced));
        return NULL;
    }
    return new_runner_commit(draft, error);
}

RunnerView *runner_create(RunnerHandle *handle, const CreateOptions *options, GError **error)
{
    g_autoptr(Held) quota_lock = quota_lock_creates(handle->context, handle->tenant);
    g_autoptr(RunnerView) view = NULL;
    for (int attempt = 1; !view; attempt++) {
        g_autoptr(GError) refusal = NULL;
        view = try_create(handle, options, &refusal);
        /* A repeated request gets its runner, even if a new one would be refused by now. */
        if (!view && !error_is_transient(refusal))
            view = runner_find_created(handle, options->idempotency_key, error);
        if (*error)
            return NULL;
        if (!view && (!error_is(refusal, ERR_ABORTED) || attempt == CREATE_ATTEMPTS)) {
            if (error_is(refusal, ERR_ABORTED))
                error_recode(&refusal, ERR_UNAVAILABLE);
            g_propagate_error(error, g_steal_pointer(&refusal));
            return NULL;
        }
    }
    g_clear_pointer(&quota_lock, lock_release);

    gboolean has_started = view->runner->state != STATE_STARTING && view->runner->state != STATE_FAILED;
    return has_started || await_running(handle, &view, error) ? g_steal_pointer(&view) : NULL;
}
