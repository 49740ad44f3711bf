#include "scheduler/control/swaps.h"

#include "common/base/failpoint.h"
#include "proto/limits.h"
#include "scheduler/control/await.h"
#include "scheduler/control/patience.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/core/release.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/catalog.h"
#include "scheduler/state/codes.h"
#include "scheduler/state/fleet.h"

#define RECHECK_MS 1000

/* ---- For callers */

typedef struct {
    const Api__SwapRunnerRequest *request;
    uint64_t swap; /* Zero if none is needed. */
} Asking;

static gboolean check_has_code(const Stored__Runner *runner, GError **error)
{
    return check_kept(runner, error) &&
           (*runner->bundle || fail(error, ERR_PRECONDITION,
                                    "runner \"%s\" was created from a template with no code", runner->name));
}

static gboolean ask(Change *change, void *arg, GError **error)
{
    Asking *asking = arg;
    Stored__Runner *runner = &change->runner;
    if (!check_has_code(runner, error))
        return FALSE;
    if (runner->pinned && !asking->request->pin)
        return fail(error, ERR_PRECONDITION,
                    "runner \"%s\" is pinned to %s; unpin it, or pin it to the new code", runner->name,
                    runner->spec->code);
    const Stored__Template *template =
        catalog_template_of(change->region, runner, NULL, change->arena, error);
    Stored__Release *release = release_of(template ? template->template_ : runner->spec, "", change->arena);
    if (*error ||
        !code_find(change->region, runner->tenant, asking->request->code, release, change->arena, error))
        return FALSE;
    Stored__Patience *patience =
        patience_new(asking->request->force, asking->request->deadline_ms, change->arena, error);
    if (!patience)
        return FALSE;
    asking->swap = release_ask(runner, template, release, asking->request->pin, change->arena);
    if (asking->swap) {
        runner->swap = arena_copy(change->arena, runner->swap, sizeof *runner->swap);
        runner->swap->patience = patience;
    }
    return !asking->swap || runner->state != STATE_FAILED ||
           lifecycle_apply(runner, &(Cause){ CAUSE_WAKE }, error);
}

static gboolean is_under_way(const Stored__Runner *runner, uint64_t swap)
{
    return runner->swap && runner->swap->id == swap;
}

View *swap_request(Entry *entry, const Api__SwapRunnerRequest *request, GError **error)
{
    Asking asking = { request };
    g_autoptr(View) view = entry_change(entry, ask, &asking, error);
    failpoint("swap-asked");
    while (view && is_under_way(view->runner, asking.swap))
        if (!await_running(entry, &view, error) ||
            (is_under_way(view->runner, asking.swap) && !await_progress(entry, &view, error)))
            return NULL;
    if (!view || !asking.swap || view->runner->done_swap == asking.swap)
        return g_steal_pointer(&view);
    if (view->runner->failed_swap == asking.swap && *view->runner->swap_problem)
        error_set(error, ERR_PRECONDITION, "runner \"%s\" stays on %s. %s", entry->name,
                  view->runner->spec->code, view->runner->swap_problem);
    else
        error_set(error, ERR_ABORTED, "another swap of runner \"%s\" has come between", entry->name);
    return NULL;
}

static gboolean pin(Change *change, void *pinned, GError **error)
{
    release_pin(&change->runner, *(gboolean *)pinned);
    return check_has_code(&change->runner, error);
}

View *swap_pin(Entry *entry, gboolean pinned, GError **error)
{
    return entry_change(entry, pin, &pinned, error);
}

/* ---- For the reconciler */

/* A rollout changes the template before its last look at the placed runners, so none can slip between. */
gboolean swap_follow_at_start(Change *change, GError **error)
{
    const Stored__Template *template =
        catalog_template_of(change->region, &change->runner, change->txn, change->arena, error);
    const Api__Template *last_access =
        template || *error ? NULL
                           : catalog_last_access_of(change->region, &change->runner, change->arena, error);
    if (last_access)
        spec_take_access(&change->runner, last_access, change->arena);
    release_follow_at_start(&change->runner, template, change->arena);
    return !*error;
}

static Cluster__SwapPlan *plan_of(const Region *region, const View *view, Arena *arena, GError **error)
{
    const Stored__Runner *runner = message_clone(arena, view->runner);
    Cluster__SwapPlan *plan = message_new(arena, &cluster__swap_plan__descriptor);
    plan->current = message_new(arena, &stored__release__descriptor);
    plan->current->spec = runner->spec;
    plan->current->bundle = runner->bundle;
    plan->swap = runner->swap;
    if (plan->swap)
        plan->swap->release->spec = release_spec(runner, plan->swap->release, arena);
    plan->last_swap = runner->last_swap;
    plan->session = view->mailbox->session;
    plan->key = data_key_of(region, runner, arena, error);
    return plan->key ? plan : NULL;
}

typedef struct {
    Entry *entry;
    const char *node;
    Cluster__SwapRunnerRequest request;
    gboolean has_ended;
    GError *error;
} Order;

static void place_order(void *arg)
{
    Order *order = arg;
    g_autoptr(Arena) arena = arena_new();
    fleet_call(order->entry->region->fleet, order->node, "SwapRunner", &order->request, TRANSFER_TIMEOUT_MS,
               arena, &order->error);
    order->has_ended = TRUE;
    cond_broadcast(&order->entry->changed);
}

static gboolean still_stands(const Order *order, const Stored__Runner *runner)
{
    const Stored__Swap *ordered = order->request.plan->swap;
    return is_under_way(runner, ordered->id) && runner->state == STATE_RUNNING &&
           runner->epoch == order->request.instance->epoch &&
           !(runner->swap->patience && message_differs(ordered->patience, runner->swap->patience));
}

/* An order that no longer stands is cancelled, so that nothing waits for its check. */
gboolean swap_dispatch(Entry *entry, const View *view, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Order order = { entry, view->runner->node, CLUSTER__SWAP_RUNNER_REQUEST__INIT };
    order.request.instance = instance_of(view->runner, arena);
    if (!(order.request.plan = plan_of(entry->region, view, arena, error)))
        return FALSE;
    Coro *caller = coro_start(place_order, &order);
    g_autoptr(View) now = g_rc_box_acquire((View *)view);
    while (!order.has_ended && still_stands(&order, now->runner) &&
           entry_await(entry, &now, deadline_in(RECHECK_MS), error))
        ;
    coro_stop(caller);
    g_autoptr(GError) cause = order.error;
    if (*error || !still_stands(&order, now->runner))
        return !*error;
    /* The node may have told another scheduler. */
    return (!cause || fail_with(error, cause)) && view_replace(&now, entry_read(entry, error));
}

/* ---- For nodes */

typedef struct {
    const char *node;
    const void *request;
} Call;

static gboolean fence(Change *change, void *arg, GError **error)
{
    const Call *call = arg;
    session_fence(&change->mailbox);
    return session_check(&change->runner, call->node, call->request, error);
}

Cluster__SwapPlan *swap_begin(Entry *entry, const char *node, const Cluster__Instance *instance, Arena *arena,
                              GError **error)
{
    g_autoptr(View) view = entry_change(entry, fence, &(Call){ node, instance }, error);
    failpoint("swap-begun");
    return view ? plan_of(entry->region, view, arena, error) : NULL;
}

static const char *tail_of(const char *text, size_t limit_bytes)
{
    size_t length = strlen(text);
    return length > limit_bytes ? g_utf8_find_next_char(text + length - limit_bytes - 1, NULL) : text;
}

static gboolean record_failure(Change *change, const Cluster__EndSwapRequest *report, GError **error)
{
    const Stored__Swap *swap = change->runner.swap;
    const char *code = swap->release->spec->code;
    release_reject(&change->runner,
                   arena_printf(change->arena, "The swap to %s has failed: %s%s%s", code, report->cause,
                                *report->output ? "\n" : "",
                                tail_of(report->output, LIMIT_ERROR_OUTPUT_BYTES)),
                   report->may_pass);
    /* A caller hears of its own check. */
    return (swap->kind == SWAP_KIND(MANUAL) && !report->has_begun) ||
           log_write_system(change,
                            json_pack("{ss ss ss ss ss}", "event", "swap_failed", "from",
                                      change->runner.spec->code, "to", code, "cause", report->cause, "output",
                                      report->output),
                            error);
}

static gboolean record_success(Change *change, GError **error)
{
    Stored__Runner *runner = &change->runner;
    json_t *event = json_pack("{ss ss ss ss ss*}", "event", "swapped", "from", runner->spec->code, "to",
                              runner->swap->release->spec->code, "kind",
                              enum_word(&stored__swap_kind__descriptor, runner->swap->kind), "cause",
                              *runner->swap_problem ? runner->swap_problem : NULL);
    release_accept(runner, change->arena);
    change->mailbox.front_crashes = 0;
    change->mailbox.last_exit = "";
    return log_write_system(change, event, error);
}

static gboolean end(Change *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Cluster__EndSwapRequest *report = call->request;
    const Stored__Runner *runner = &change->runner;
    gboolean has_failed = *report->cause != '\0';
    if (!session_check(runner, call->node, report->instance, error))
        return FALSE;
    if (report->swap == (has_failed ? runner->failed_swap : runner->done_swap))
        return TRUE;
    if (!is_under_way(runner, report->swap) || (!has_failed && report->session != change->mailbox.session))
        return fail(error, ERR_ABORTED, "the swap has been called off");
    /* The process that follows is not the first of its epoch. */
    if (!lifecycle_has_gone_back(runner) && (!has_failed || (report->has_begun && !runner->swap->at_start)))
        change->mailbox.ready_epoch = runner->epoch;
    return has_failed ? record_failure(change, report, error) : record_success(change, error);
}

gboolean swap_end(Entry *entry, const char *node, const Cluster__EndSwapRequest *request, GError **error)
{
    g_autoptr(View) view = session_check_texts(request->cause, request->output, error)
                               ? entry_change(entry, end, &(Call){ node, request }, error)
                               : NULL;
    failpoint("swap-ended");
    return view != NULL;
}
