#include "nodeagent/agent/running/swap_attempt.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/instance/quiesce.h"
#include "nodeagent/sandbox/swap_hooks.h"

/* For trouble that is not the code's fault, such as a scheduler that dies during the replay. */
#define ATTEMPTS 3
#define LIMIT_CAUSE_BYTES 512

void attempt_free(Attempt *attempt)
{
    g_byte_array_unref(attempt->output);
    arena_free(attempt->arena);
}

static Stored__Assignment *assignment_with(const Attempt *attempt, const Stored__Release *release)
{
    Stored__Assignment assignment = *attempt->instance->assignment;
    assignment.spec = release->spec;
    assignment.bundle = release->bundle;
    return message_clone(attempt->arena, &assignment);
}

static gboolean is_whole(const Stored__Release *release)
{
    return release && release->spec && release->spec->resources && release->spec->idle;
}

Attempt *attempt_new(Instance *instance, const Cluster__SwapPlan *plan, GError **error)
{
    if (!plan || !is_whole(plan->current) || (plan->swap && !is_whole(plan->swap->release))) {
        error_set(error, ERR_INVALID, "the plan of the swap is malformed");
        return NULL;
    }
    Arena *arena = arena_new();
    Attempt *attempt = arena_alloc(arena, sizeof *attempt);
    *attempt = (Attempt){ .instance = instance,
                          .arena = arena,
                          .plan = plan,
                          .report = CLUSTER__END_SWAP_REQUEST__INIT,
                          .output = g_byte_array_new() };
    attempt->current = assignment_with(attempt, plan->current);
    attempt->next = plan->swap ? assignment_with(attempt, plan->swap->release) : NULL;
    attempt->report.instance = instance_describe(instance, arena);
    attempt->report.swap = plan->swap ? plan->swap->id : 0;
    return attempt;
}

/* ---- The steps */

gboolean attempt_stage(const Attempt *attempt, GError **error)
{
    Instance *instance = attempt->instance;
    if (!instance_check_usable(instance, error) ||
        !instance_fetch_code(instance, attempt->plan->key, attempt->next->bundle, error) ||
        (instance->swap.checked != attempt->report.swap &&
         !swap_hook_check(instance->node->host, attempt->next, attempt->output, error)))
        return FALSE;
    failpoint("swap-checked");
    instance->swap.checked = attempt->report.swap;
    return TRUE;
}

/* Services and background processes outlive a swap, and their working folders may be in the old code. */
static void keep_code_in_use(Instance *instance)
{
    Stored__Assignment *assignment = instance->assignment;
    g_autoptr(GPtrArray) others = assignment->spec->n_services ? NULL : quiesce_list_processes(instance);
    if (others && !others->len) {
        assignment->n_former_bundles = 0;
    } else if (!texts_have(assignment->former_bundles, assignment->n_former_bundles, assignment->bundle)) {
        char **bundles = arena_array(instance->arena, char *, assignment->n_former_bundles + 1);
        for (size_t i = 0; i < assignment->n_former_bundles; i++)
            bundles[i] = assignment->former_bundles[i];
        bundles[assignment->n_former_bundles++] = assignment->bundle;
        assignment->former_bundles = bundles;
    }
}

/* The old mount has to go before the new one comes, and no process may see the gap. */
static gboolean switch_code(Instance *instance, const Stored__Assignment *assignment, GError **error)
{
    g_clear_pointer(&instance->swap.mounted, g_free);
    instance_set_frozen(instance, FROZEN_SWITCHING_CODE, TRUE);
    gboolean ok = sandbox_await_frozen(instance->sandbox, error) &&
                  sandbox_switch_code(instance->sandbox, assignment, error);
    failpoint("swap-switched");
    instance_set_frozen(instance, FROZEN_SWITCHING_CODE, FALSE);
    instance->swap.mounted = ok ? g_strdup(assignment->bundle) : NULL;
    return ok || fail_in(error, "switch the code: ");
}

/* Puts the old code back. The new code may have written to the caches of both versions, so both are purged.
 */
static gboolean go_back(const Attempt *attempt, GError **error)
{
    Instance *instance = attempt->instance;
    gboolean is_in_place = g_strcmp0(instance->swap.mounted, attempt->current->bundle) == 0;
    if (attempt->report.has_begun)
        swap_hook_try_purge(instance->sandbox, instance->folder, attempt->next);
    if (!is_in_place &&
        (!instance_fetch_code(instance, attempt->plan->key, attempt->current->bundle, error) ||
         !switch_code(instance, attempt->current, error)))
        return FALSE;
    if (!is_in_place || attempt->report.has_begun)
        swap_hook_try_purge(instance->sandbox, instance->folder, attempt->current);
    return TRUE;
}

static gboolean send_report(const Attempt *attempt, GError **error)
{
    return uplink_call(attempt->instance->node->uplink, "EndSwap", &attempt->report, attempt->arena, error) !=
           NULL;
}

gboolean attempt_report_failure(Attempt *attempt, const GError *cause, GError **error)
{
    const GByteArray *output = attempt->output;
    Cluster__EndSwapRequest *report = &attempt->report;
    report->cause = arena_take(attempt->arena, text_cut(cause->message, LIMIT_CAUSE_BYTES));
    if (output->len)
        report->output = arena_take(attempt->arena, g_utf8_make_valid((char *)output->data, output->len));
    report->may_pass = !error_is(cause, ERR_PRECONDITION);
    log_runner(info, report->instance->name, "the swap has failed: %s", report->cause);
    return send_report(attempt, error);
}

/* Inputs do not wait for this. If the file keeps its mark, the next agent only asks once more. */
static void restart_services_and_save(void *arg)
{
    g_autoptr(Instance) instance = arg;
    g_autoptr(GError) error = NULL;
    if (instance->life.state == LIFE_RUNNING)
        services_keep_running(instance);
    if (instance->life.state == LIFE_RUNNING && !instance_save(instance, &error))
        log_warning("%s", error->message);
}

static void finish_swap(Instance *instance, const Stored__Assignment *assignment, uint64_t swap)
{
    instance->assignment->spec = message_clone(instance->arena, assignment->spec);
    instance->assignment->bundle = arena_strdup(instance->arena, assignment->bundle);
    instance->assignment->is_swapping = FALSE;
    instance->swap.ended = swap;
    instance->swap.failures = 0;
    g_clear_pointer(&instance->swap.staged, g_free);
    activity_note(instance);
    cond_broadcast(&instance->swap.finished);
    coro_spawn(restart_services_and_save, instance_acquire(instance));
}

static gboolean accept_code(void *arg, uint64_t session, GError **error)
{
    Attempt *attempt = arg;
    failpoint("swap-ready");
    attempt->report.session = session;
    if (!send_report(attempt, error))
        return FALSE;
    failpoint("swap-recorded");
    finish_swap(attempt->instance, attempt->next, attempt->report.swap);
    activity_save_soon(attempt->instance);
    return TRUE;
}

/* ---- In the supervisor */

static gboolean try_code(Attempt *attempt, SessionEnd *end, GError **error)
{
    Instance *instance = attempt->instance;
    keep_code_in_use(instance);
    if (!attempt_stage(attempt, error) || !instance_save(instance, error))
        return FALSE;
    attempt->report.has_begun = TRUE;
    g_byte_array_set_size(attempt->output, 0);
    if (attempt->plan->swap->kind == STORED__SWAP_KIND__SWAP_KIND_UNDO ||
        attempt->plan->swap->kind == STORED__SWAP_KIND__SWAP_KIND_REVERT)
        swap_hook_try_purge(instance->sandbox, instance->folder, attempt->current);
    if (!switch_code(instance, attempt->next, error) ||
        !swap_hook_purge(instance->sandbox, instance->folder, attempt->next, attempt->output, error))
        return FALSE;
    if (!attempt->next->spec->n_command)
        return accept_code(attempt, attempt->plan->session, error);
    if (session_try(&instance->session,
                    &(Canary){ .assignment = attempt->next, .accept = accept_code, .arg = attempt }, end,
                    error))
        return TRUE;
    g_autoptr(GError) ended = NULL;
    session_kill(&instance->session, attempt->output, &ended);
    return FALSE;
}

/* Whoever hears of the failure finds the old code in place. */
static gboolean give_up(Attempt *attempt, const GError *cause, GError **error)
{
    g_autoptr(GError) again_later = NULL;
    go_back(attempt, &again_later);
    failpoint("swap-rolled-back");
    attempt->instance->swap.failures = 0;
    return attempt_report_failure(attempt, cause, error);
}

/* `has_run` is set if new code was accepted, and its process has run and ended. */
static gboolean advance(Attempt *attempt, SessionEnd *end, gboolean *has_run, GError **error)
{
    Instance *instance = attempt->instance;
    g_autoptr(GByteArray) unused = g_byte_array_new();
    g_autoptr(GError) cause = NULL;
    if (!session_kill(&instance->session, unused, error))
        return FALSE;
    if (!attempt->next) {
        if (go_back(attempt, error))
            finish_swap(instance, attempt->current, attempt->plan->last_swap);
        return !*error;
    }
    unsigned freeze_generation = instance->node->freeze_generation;
    if (try_code(attempt, end, &cause)) {
        *has_run = attempt->next->spec->n_command > 0;
        return TRUE;
    }
    /* Code that the node has frozen meanwhile has not had its time. */
    if (coro_cancelled() || instance->session.suspending ||
        freeze_generation != instance->node->freeze_generation ||
        (!error_is(cause, ERR_PRECONDITION) && ++instance->swap.failures < ATTEMPTS))
        return fail_with(error, cause);
    return give_up(attempt, cause, error);
}

gboolean swap_advance(Instance *instance, SessionEnd *end)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    const Cluster__SwapPlan *plan =
        uplink_call(instance->node->uplink, "BeginSwap", instance->session.instance, arena, &error);
    g_autoptr(Attempt) attempt = plan ? attempt_new(instance, plan, &error) : NULL;
    instance->swap.in_hand = attempt ? attempt->report.swap : 0;
    gboolean has_run = FALSE;
    gboolean goes_on = attempt && advance(attempt, end, &has_run, &error) && !has_run;
    instance->swap.in_hand = 0;
    if (error && !error_is(error, ERR_CANCELLED))
        log_runner(warning, instance->assignment->name, "swap: %s", error->message);
    return goes_on;
}
