#include "scheduler/control/reports/swap_reports.h"

#include "common/base/failpoint.h"
#include "proto/limits.h"
#include "scheduler/control/reconciler/swap_dispatch.h"
#include "scheduler/core/release.h"

typedef struct {
    const char *node;
    const void *request;
} Call;

static gboolean fence(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    session_fence(&change->mailbox);
    return session_check(&change->runner, call->node, call->request, error);
}

Cluster__SwapPlan *swap_begin(RunnerHandle *handle, const char *node, const Cluster__Instance *instance,
                              Arena *arena, GError **error)
{
    g_autoptr(RunnerView) view =
        runner_change(handle, fence, &(Call){ .node = node, .request = instance }, error);
    failpoint("swap-begun");
    return view ? swap_plan_of(handle->context, view, arena, error) : NULL;
}

static const char *tail_of(const char *text, size_t limit_bytes)
{
    size_t length = strlen(text);
    return length > limit_bytes ? g_utf8_find_next_char(text + length - limit_bytes - 1, NULL) : text;
}

static gboolean record_failure(RunnerChange *change, const Cluster__EndSwapRequest *report, GError **error)
{
    const Stored__Swap *swap = change->runner.swap;
    const char *code = swap->release->spec->code;
    release_reject(&change->runner,
                   arena_printf(change->arena, "The swap to %s has failed: %s%s%s", code, report->cause,
                                *report->output ? "\n" : "",
                                tail_of(report->output, LIMIT_ERROR_OUTPUT_BYTES)),
                   report->may_pass);
    /* When the check before a manual swap fails, the caller gets the error, so the log needs no event. */
    return (swap->kind == SWAP_KIND(MANUAL) && !report->has_begun) ||
           log_write_system(change,
                            json_pack("{ss ss ss ss ss}", "event", "swap_failed", "from",
                                      change->runner.spec->code, "to", code, "cause", report->cause, "output",
                                      report->output),
                            error);
}

static gboolean record_success(RunnerChange *change, GError **error)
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

static gboolean end(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Cluster__EndSwapRequest *report = call->request;
    const Stored__Runner *runner = &change->runner;
    gboolean has_failed = *report->cause != '\0';
    if (!session_check(runner, call->node, report->instance, error))
        return FALSE;
    if (report->swap == (has_failed ? runner->failed_swap : runner->done_swap))
        return TRUE;
    if (!swap_is_under_way(runner, report->swap) ||
        (!has_failed && report->session != change->mailbox.session))
        return fail(error, ERR_ABORTED, "the swap has been called off");
    /* The process that follows is not the first of its epoch. */
    if (!lifecycle_has_gone_back(runner) && (!has_failed || (report->has_begun && !runner->swap->at_start)))
        change->mailbox.ready_epoch = runner->epoch;
    return has_failed ? record_failure(change, report, error) : record_success(change, error);
}

gboolean swap_end(RunnerHandle *handle, const char *node, const Cluster__EndSwapRequest *request,
                  GError **error)
{
    g_autoptr(RunnerView) view =
        session_check_texts(request->cause, request->output, error)
            ? runner_change(handle, end, &(Call){ .node = node, .request = request }, error)
            : NULL;
    failpoint("swap-ended");
    return view != NULL;
}
