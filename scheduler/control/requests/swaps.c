#include "scheduler/control/requests/swaps.h"

#include "common/base/failpoint.h"
#include "scheduler/control/reconciler/swap_dispatch.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/deadline.h"
#include "scheduler/core/release.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/cluster/fleet.h"

typedef struct {
    const Api__SwapRunnerRequest *request;
    uint64_t swap; /* Zero if none is needed. */
} SwapRequest;

static gboolean check_has_code(const Stored__Runner *runner, GError **error)
{
    return check_not_deleting(runner, error) &&
           (*runner->bundle || fail(error, ERR_PRECONDITION,
                                    "runner \"%s\" was created from a template with no code", runner->name));
}

static gboolean ask(RunnerChange *change, void *arg, GError **error)
{
    SwapRequest *swap_call = arg;
    Stored__Runner *runner = &change->runner;
    if (!check_has_code(runner, error))
        return FALSE;
    if (runner->pinned && !swap_call->request->pin)
        return fail(error, ERR_PRECONDITION,
                    "runner \"%s\" is pinned to %s; unpin it, or pin it to the new code", runner->name,
                    runner->spec->code);
    const Stored__Template *template =
        catalog_template_of(change->context, runner, NULL, change->arena, error);
    Stored__Release *release = release_of(template ? template->template_ : runner->spec, "", change->arena);
    if (*error ||
        !code_find(change->context, runner->tenant, swap_call->request->code, release, change->arena, error))
        return FALSE;
    Stored__TurnDeadline *deadline_terms =
        deadline_terms_new(swap_call->request->force, swap_call->request->deadline_ms, change->arena, error);
    if (!deadline_terms)
        return FALSE;
    swap_call->swap = release_ask(runner, template, release, swap_call->request->pin, change->arena);
    if (swap_call->swap) {
        runner->swap = arena_copy(change->arena, runner->swap, sizeof *runner->swap);
        runner->swap->patience = deadline_terms;
    }
    return !swap_call->swap || runner->state != STATE_FAILED ||
           lifecycle_apply(runner, &(Trigger){ .kind = TRIGGER_WAKE }, error);
}

RunnerView *swap_request(RunnerHandle *handle, const Api__SwapRunnerRequest *request, GError **error)
{
    SwapRequest swap_call = { .request = request };
    g_autoptr(RunnerView) view = runner_change(handle, ask, &swap_call, error);
    failpoint("swap-asked");
    while (view && swap_is_under_way(view->runner, swap_call.swap))
        if (!await_running(handle, &view, error) ||
            (swap_is_under_way(view->runner, swap_call.swap) && !await_progress(handle, &view, error)))
            return NULL;
    if (!view || !swap_call.swap || view->runner->done_swap == swap_call.swap)
        return g_steal_pointer(&view);
    if (view->runner->failed_swap == swap_call.swap && *view->runner->swap_problem)
        error_set(error, ERR_PRECONDITION, "runner \"%s\" stays on %s. %s", handle->name,
                  view->runner->spec->code, view->runner->swap_problem);
    else
        error_set(error, ERR_ABORTED, "another swap of runner \"%s\" has replaced this one", handle->name);
    return NULL;
}

static gboolean pin(RunnerChange *change, void *pinned, GError **error)
{
    release_pin(&change->runner, *(gboolean *)pinned);
    return check_has_code(&change->runner, error);
}

RunnerView *swap_pin(RunnerHandle *handle, gboolean pinned, GError **error)
{
    return runner_change(handle, pin, &pinned, error);
}
