#include "scheduler/control/requests/rebase.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/deadline.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/snapshots.h"

#define LIST_TIMEOUT_MS 10000

typedef struct {
    const char *name;
    const Stored__TurnDeadline *deadline_terms;
    char *digest;
    Arena *arena;
} RebaseRequest;

static gboolean record_request(RunnerChange *change, void *arg, GError **error)
{
    RebaseRequest *rebase = arg;
    Stored__Runner *runner = &change->runner;
    Stored__ImageRef *image =
        check_not_deleting(runner, error) && lifecycle_check_not_ephemeral(runner, "be rebased", error)
            ? image_find(change->context, runner->tenant, rebase->name, change->txn, change->arena, error)
            : NULL;
    if (!image)
        return FALSE;
    rebase->digest = arena_strdup(rebase->arena, image->digest);
    gboolean is_same = g_str_equal(image->digest, image_digest(runner->image));
    runner->next_image = is_same ? NULL : image;
    runner->image = is_same ? image : runner->image; /* The new import may have repaired damaged objects. */
    return is_same || snapshot_check_room(runner, error);
}

/* If the caller has only gone away, a hibernation that has begun goes on, and so does the rebase. */
static gboolean drop_request(RunnerChange *change, void *arg, GError **error)
{
    if (coro_cancelled() && change->runner.state != STATE_RUNNING)
        return TRUE;
    if (change->runner.next_image &&
        g_str_equal(change->runner.next_image->digest, ((RebaseRequest *)arg)->digest))
        change->runner.next_image = NULL;
    return TRUE;
}

/* A runner that cannot hibernate goes on with its old image. */
static gboolean leave_old_image(RunnerHandle *handle, const Stored__Runner *runner, RebaseRequest *rebase,
                                GError **error)
{
    if (!runner->next_image || !*runner->node)
        return TRUE;
    g_autoptr(RunnerView) view = runner_hibernate(handle, rebase->deadline_terms, error);
    g_autoptr(GError) unused = NULL;
    g_autoptr(RunnerView) unchanged = view ? NULL : runner_change(handle, drop_request, rebase, &unused);
    return view != NULL;
}

RunnerView *rebase_runner(RunnerHandle *handle, const Api__RebaseRunnerRequest *request,
                          Api__RebaseRunnerResponse **resets, Arena *arena, GError **error)
{
    RebaseRequest rebase = { .name = request->image,
                             .deadline_terms =
                                 deadline_terms_new(request->force, request->deadline_ms, arena, error),
                             .arena = arena };
    g_autoptr(RunnerView) view =
        rebase.deadline_terms ? runner_change(handle, record_request, &rebase, error) : NULL;
    if (!view || !leave_old_image(handle, view->runner, &rebase, error))
        return NULL;
    for (int64_t delay_ms = 5; coro_check(error) && view_replace(&view, runner_wake(handle, "", error));
         coro_back_off(&delay_ms, 250)) {
        const Stored__Runner *runner = view->runner;
        if (!g_str_equal(image_digest(runner->image), rebase.digest)) {
            error_set(error, ERR_ABORTED, "runner \"%s\" was not rebased: another call changed it meanwhile",
                      handle->name);
            break;
        }
        *resets = runner->rebase_snapshot
                      ? fleet_call(handle->context->fleet, runner->node, "ListResets",
                                   instance_of(runner, arena), LIST_TIMEOUT_MS, arena, error)
                      : message_new(arena, &api__rebase_runner_response__descriptor);
        if (!error_is(*error, ERR_ABORTED))
            break;
        g_clear_error(error); /* It has begun to hibernate. */
    }
    if (error_is(*error, ERR_PRECONDITION))
        g_prefix_error(error, "to go back, rewind to its last manual snapshot; ");
    return *error ? NULL : g_steal_pointer(&view);
}
