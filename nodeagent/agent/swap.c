#include "nodeagent/agent/swap.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/keeper.h"
#include "nodeagent/agent/provision.h"
#include "nodeagent/agent/settle.h"
#include "nodeagent/host/errand.h"
#include "proto/limits.h"

/* For trouble that is not the code's fault, such as a scheduler that dies during the replay. */
#define ATTEMPTS 3
#define RECHECK_MS 250
#define LIMIT_CAUSE_BYTES 512

typedef struct {
    Instance *instance;
    Arena *arena;
    const Cluster__SwapPlan *plan;
    const Stored__Assignment *current, *next;
    Cluster__EndSwapRequest report;
    GByteArray *output;
} Attempt;

static void attempt_free(Attempt *attempt)
{
    g_byte_array_unref(attempt->output);
    arena_free(attempt->arena);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attempt, attempt_free)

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

/* It borrows the plan. */
static Attempt *attempt_new(Instance *instance, const Cluster__SwapPlan *plan, GError **error)
{
    if (!plan || !is_whole(plan->current) || (plan->swap && !is_whole(plan->swap->release))) {
        error_set(error, ERR_INVALID, "the plan of the swap is malformed");
        return NULL;
    }
    Arena *arena = arena_new();
    Attempt *attempt = arena_alloc(arena, sizeof *attempt);
    *attempt =
        (Attempt){ instance, arena, plan, .report = CLUSTER__END_SWAP_REQUEST__INIT, g_byte_array_new() };
    attempt->current = assignment_with(attempt, plan->current);
    attempt->next = plan->swap ? assignment_with(attempt, plan->swap->release) : NULL;
    attempt->report.instance = instance_describe(instance, arena);
    attempt->report.swap = plan->swap ? plan->swap->id : 0;
    return attempt;
}

/* ---- The steps */

static gboolean stage(const Attempt *attempt, GError **error)
{
    Instance *instance = attempt->instance;
    if (!instance_check_usable(instance, error) ||
        !provision_code(instance, attempt->plan->key, attempt->next->bundle, error) ||
        (instance->swap.checked != attempt->report.swap &&
         !errand_check(instance->node->host, attempt->next, attempt->output, error)))
        return FALSE;
    failpoint("swap-checked");
    instance->swap.checked = attempt->report.swap;
    return TRUE;
}

/* Services and background processes outlive a swap, and their working folders may be in the old code. */
static void keep_code_in_use(Instance *instance)
{
    Stored__Assignment *assignment = instance->assignment;
    g_autoptr(GPtrArray) others = assignment->spec->n_services ? NULL : settle_list_processes(instance);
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
    const Host *host = instance->node->host;
    g_clear_pointer(&instance->swap.mounted, g_free);
    instance->swap.is_switching = TRUE;
    instance_apply_freeze(instance);
    gboolean ok = cgroup_await_frozen(host->cgroups, instance->id, error) &&
                  sandbox_switch_code(host, assignment, error);
    failpoint("swap-switched");
    instance->swap.is_switching = FALSE;
    instance_apply_freeze(instance);
    instance->swap.mounted = ok ? g_strdup(assignment->bundle) : NULL;
    return ok || fail_in(error, "switch the code: ");
}

/* The new code may have filled its own caches, and the old one's. */
static gboolean go_back(const Attempt *attempt, GError **error)
{
    Instance *instance = attempt->instance;
    gboolean is_in_place = g_strcmp0(instance->swap.mounted, attempt->current->bundle) == 0;
    if (attempt->report.has_begun)
        errand_try_purge(instance->node->host, instance->folder, attempt->next);
    if (!is_in_place && (!provision_code(instance, attempt->plan->key, attempt->current->bundle, error) ||
                         !switch_code(instance, attempt->current, error)))
        return FALSE;
    if (!is_in_place || attempt->report.has_begun)
        errand_try_purge(instance->node->host, instance->folder, attempt->current);
    return TRUE;
}

static gboolean send_report(const Attempt *attempt, GError **error)
{
    const Seat seat = { attempt->instance->node->uplink };
    return seat_call(&seat, "EndSwap", &attempt->report, attempt->arena, error) != NULL;
}

static gboolean report_failure(Attempt *attempt, const GError *cause, GError **error)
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
static void finish_settling(void *arg)
{
    g_autoptr(Instance) instance = arg;
    g_autoptr(GError) error = NULL;
    if (instance->is_open)
        services_keep_running(instance);
    if (instance->is_open && !instance_save(instance, &error))
        log_warning("%s", error->message);
}

static void settle(Instance *instance, const Stored__Assignment *assignment, uint64_t swap)
{
    instance->assignment->spec = message_clone(instance->arena, assignment->spec);
    instance->assignment->bundle = arena_strdup(instance->arena, assignment->bundle);
    instance->assignment->is_swapping = FALSE;
    instance->swap.ended = swap;
    instance->swap.setbacks = 0;
    g_clear_pointer(&instance->swap.staged, g_free);
    idle_stir(instance);
    cond_broadcast(&instance->swap.settled);
    coro_spawn(finish_settling, g_rc_box_acquire(instance));
}

static gboolean accept_code(void *arg, uint64_t session, GError **error)
{
    Attempt *attempt = arg;
    failpoint("swap-ready");
    attempt->report.session = session;
    if (!send_report(attempt, error))
        return FALSE;
    failpoint("swap-recorded");
    settle(attempt->instance, attempt->next, attempt->report.swap);
    idle_save_soon(attempt->instance);
    return TRUE;
}

/* ---- In the keeper */

static gboolean try_code(Attempt *attempt, SessionEnd *end, GError **error)
{
    Instance *instance = attempt->instance;
    keep_code_in_use(instance);
    if (!stage(attempt, error) || !instance_save(instance, error))
        return FALSE;
    attempt->report.has_begun = TRUE;
    g_byte_array_set_size(attempt->output, 0);
    if (attempt->plan->swap->kind == STORED__SWAP_KIND__SWAP_KIND_UNDO ||
        attempt->plan->swap->kind == STORED__SWAP_KIND__SWAP_KIND_REVERT)
        errand_try_purge(instance->node->host, instance->folder, attempt->current);
    if (!switch_code(instance, attempt->next, error) ||
        !errand_purge(instance->node->host, instance->folder, attempt->next, attempt->output, error))
        return FALSE;
    if (!attempt->next->spec->n_command)
        return accept_code(attempt, attempt->plan->session, error);
    if (session_try(&instance->seat, &(Trial){ attempt->next, accept_code, attempt }, end, error))
        return TRUE;
    g_autoptr(GError) ended = NULL;
    session_kill(&instance->seat, attempt->output, &ended);
    return FALSE;
}

/* Whoever hears of the failure finds the old code in place. */
static gboolean give_up(Attempt *attempt, const GError *cause, GError **error)
{
    g_autoptr(GError) again_later = NULL;
    go_back(attempt, &again_later);
    failpoint("swap-rolled-back");
    attempt->instance->swap.setbacks = 0;
    return report_failure(attempt, cause, error);
}

static gboolean advance(Attempt *attempt, SessionEnd *end, GError **error)
{
    Instance *instance = attempt->instance;
    g_autoptr(GByteArray) unused = g_byte_array_new();
    g_autoptr(GError) cause = NULL;
    if (!session_kill(&instance->seat, unused, error))
        return FALSE;
    if (!attempt->next) {
        if (go_back(attempt, error))
            settle(instance, attempt->current, attempt->plan->last_swap);
        return !*error;
    }
    unsigned standstills = instance->node->standstills;
    if (try_code(attempt, end, &cause))
        return !attempt->next->spec->n_command;
    /* Code that the node has frozen meanwhile has not had its time. */
    if (coro_cancelled() || instance->seat.suspending || standstills != instance->node->standstills ||
        (!error_is(cause, ERR_PRECONDITION) && ++instance->swap.setbacks < ATTEMPTS))
        return fail_with(error, cause);
    return give_up(attempt, cause, error);
}

gboolean swap_advance(Instance *instance, SessionEnd *end)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    const Cluster__SwapPlan *plan =
        seat_call(&instance->seat, "BeginSwap", instance->seat.instance, arena, &error);
    g_autoptr(Attempt) attempt = plan ? attempt_new(instance, plan, &error) : NULL;
    instance->swap.in_hand = attempt ? attempt->report.swap : 0;
    gboolean goes_on = attempt && advance(attempt, end, &error);
    instance->swap.in_hand = 0;
    if (error && !error_is(error, ERR_CANCELLED))
        log_runner(warning, instance->assignment->name, "swap: %s", error->message);
    return goes_on;
}

/* ---- On a scheduler's call */

static gboolean check_running(const Instance *instance, uint64_t epoch, GError **error)
{
    return coro_check(error) && (instance_is_running(instance, epoch) ||
                                 fail(error, ERR_ABORTED, "the runner is not running here"));
}

static gboolean await_keeper(Instance *instance, uint64_t epoch, GError **error)
{
    while (check_running(instance, epoch, error) && instance->assignment->is_swapping)
        cond_wait(&instance->swap.settled, deadline_in(RECHECK_MS));
    return !*error;
}

/* On success the next input is kept back for a moment. */
static gboolean await_end_of_turn(const Attempt *attempt, GError **error)
{
    Instance *instance = attempt->instance;
    const Stored__Patience *patience = attempt->plan->swap->patience;
    int64_t deadline_us =
        patience ? patience->deadline_time_us : g_get_real_time() + USUAL_DEADLINE_MS * 1000L;
    while (check_running(instance, attempt->report.instance->epoch, error)) {
        gboolean is_late = g_get_real_time() >= deadline_us;
        if ((is_late && patience && patience->force) || settle_input(instance, error))
            return TRUE;
        if (!*error && is_late)
            error_set(error, ERR_TIMEOUT,
                      "it still has an input in hand at the deadline; allow more time, cancel the input, or "
                      "interrupt it with --force");
        if (*error)
            break;
    }
    return FALSE;
}

static void hand_to_keeper(void *arg)
{
    const Attempt *attempt = arg;
    Instance *instance = attempt->instance;
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (!instance_is_running(instance, attempt->report.instance->epoch))
        return;
    keeper_suspend(instance);
    failpoint("swap-suspended");
    instance->assignment->is_swapping = TRUE;
    keeper_start(instance, FALSE);
}

/* The keeper can be stopped at any step, and then asks afresh what to do. */
static void drop_replaced(Instance *instance, const Cluster__SwapRunnerRequest *request)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (!instance_is_running(instance, request->instance->epoch) || !instance->assignment->is_swapping ||
        !instance->swap.in_hand || !request->plan || instance->swap.in_hand >= request->plan->last_swap)
        return;
    keeper_stop(instance);
    keeper_start(instance, FALSE);
}

gboolean swap_order(Instance *instance, const Cluster__SwapRunnerRequest *request, GError **error)
{
    uint64_t epoch = request->instance->epoch;
    drop_replaced(instance, request);
    g_autoptr(Held) turn = lock_take(&instance->swap.ordering);
    g_autoptr(Attempt) attempt =
        await_keeper(instance, epoch, error) ? attempt_new(instance, request->plan, error) : NULL;
    if (!attempt || attempt->report.swap <= instance->swap.ended)
        return attempt != NULL;
    g_autoptr(GError) cause = NULL;
    if (!stage(attempt, &cause) || !await_end_of_turn(attempt, &cause)) {
        g_clear_pointer(&instance->swap.staged, g_free);
        if (check_running(instance, epoch, error) && report_failure(attempt, cause, error))
            instance->swap.ended = MAX(instance->swap.ended, attempt->report.swap);
        return !*error;
    }
    /* Out of reach of the call's cancellation, which would cut the old process's grace short. */
    coro_join(coro_start(hand_to_keeper, attempt));
    return await_keeper(instance, epoch, error);
}
