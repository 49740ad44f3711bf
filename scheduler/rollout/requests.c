/* What callers ask of a rollout. */
#include "scheduler/core/release.h"
#include "scheduler/core/spec.h"
#include "scheduler/rollout/failures.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/retry.h"

#define LIMIT_WAVE 1000
#define LIMIT_PAUSE_MS (24 * 3600 * 1000ULL)
#define ATTEMPTS 100

/* Applies a request to the state. It sets *has_changed unless the request has been carried out before. */
typedef gboolean (*EditFunc)(RolloutState *state, const void *request, gboolean *has_changed, GError **error);

typedef struct {
    RolloutState *state;
    EditFunc func;
    const void *request;
} Edit;

static AttemptResult try_edit(void *arg, gboolean after_conflict, GError **error)
{
    const Edit *edit = arg;
    gboolean has_changed = FALSE;
    if (!rollout_state_read(edit->state, error) ||
        !edit->func(edit->state, edit->request, &has_changed, error))
        return ATTEMPT_FAILED;
    g_autoptr(GError) commit_error = NULL;
    if (has_changed)
        rollout_state_write(edit->state, &commit_error);
    return attempt_result_of_commit(commit_error, error);
}

static Api__Rollout *edit_rollout(RolloutState state, EditFunc func, const void *request, GError **error)
{
    RetryPolicy policy = { .kind = "the rollout of template", .name = state.name, .max_attempts = ATTEMPTS };
    if (!read_modify_write(policy, try_edit, &(Edit){ .state = &state, .func = func, .request = request },
                           error))
        return NULL;
    rollout_drive(state.context, state.tenant, state.name);
    return state.rollout->status;
}

static Api__RolloutPace *resolve_pace(const Api__RolloutPace *wanted, Arena *arena, GError **error)
{
    Api__RolloutPace *pace =
        wanted ? message_clone(arena, wanted) : message_new(arena, &api__rollout_pace__descriptor);
    pace->canary = pace->canary ? pace->canary : 1;
    pace->batch = pace->batch ? pace->batch : 10;
    if (pace->canary <= LIMIT_WAVE && pace->batch <= LIMIT_WAVE && pace->pause_ms <= LIMIT_PAUSE_MS)
        return pace;
    error_set(error, ERR_INVALID, "a canary or a batch has at most %d runners, and a pause is at most 24h",
              LIMIT_WAVE);
    return NULL;
}

static gboolean check_free(const RolloutState *state, GError **error)
{
    if (state->rollout && rollout_state_is_active(state))
        return fail(error, ERR_PRECONDITION,
                    "the rollout of %s to template \"%s\" has not ended; wait, or undo it",
                    state->rollout->status->code, state->name);
    return *state->template->bundle ||
           fail(error, ERR_PRECONDITION, "template \"%s\" has no code", state->name);
}

typedef struct {
    const Api__Template *template;
    size_t with_its_code, with_other_code;
} Census;

static gboolean count_runner(void *arg, const EtcdPair *pair, GError **error)
{
    Census *census = arg;
    g_autoptr(Arena) arena = arena_new();
    const Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    if (!runner || runner->pinned || !*runner->bundle ||
        !g_str_equal(runner->spec->name, census->template->name))
        return runner != NULL;
    if (g_str_equal(runner->spec->code, census->template->code))
        census->with_its_code++;
    else
        census->with_other_code++;
    return TRUE;
}

/* A rollout may bring only a new command or new variables. That the template names the version does not show
 * this, since a template is often applied just before the rollout of its code. */
static gboolean find_out_if_code_is_kept(const RolloutState *state, GError **error)
{
    const Stored__Template *template = state->template;
    const char *code = state->rollout->status->code;
    if (!g_str_equal(template->template_->code, code))
        return TRUE;
    if (template->settled && g_str_equal(template->settled->release->spec->code, code)) {
        state->rollout->keeps_code = TRUE;
        return TRUE;
    }
    Census census = { .template = template->template_ };
    if (!etcd_scan(state->context->etcd, key_named(state->arena, KEYS_RUNNERS, state->tenant, ""), NULL,
                   count_runner, &census, error))
        return FALSE;
    state->rollout->keeps_code = census.with_its_code && !census.with_other_code;
    return TRUE;
}

static gboolean begin(RolloutState *state, const void *arg, gboolean *has_changed, GError **error)
{
    const Api__StartRolloutRequest *request = arg;
    const Stored__Rollout *last = state->rollout;
    Arena *arena = state->arena;
    if (last && *request->idempotency_key && g_str_equal(last->idempotency_key, request->idempotency_key))
        return TRUE;
    Stored__Target *target = message_new(arena, &stored__target__descriptor);
    Api__Rollout *status = message_new(arena, &api__rollout__descriptor);
    target->release = release_of(state->template->template_, "", arena);
    if (!spec_check_key(request->idempotency_key, error) ||
        !(status->pace = resolve_pace(request->pace, arena, error)) || !check_free(state, error) ||
        !code_find(state->context, state->tenant, request->code, target->release, arena, error))
        return FALSE;
    /* Whatever the clocks say, it comes after the last. */
    int64_t before_us = last ? last->status->start_time_us : state->template->create_time_us;
    status->start_time_us = target->rollout = MAX(g_get_real_time(), before_us + 1);
    status->template_ = request->template_;
    status->code = target->release->spec->code;
    status->state = ROLLOUT(ROLLING);
    state->rollout = message_new(arena, &stored__rollout__descriptor);
    state->rollout->status = status;
    state->rollout->idempotency_key = request->idempotency_key;
    state->template->open = target;
    state->template_has_changed = *has_changed = TRUE;
    return find_out_if_code_is_kept(state, error);
}

Api__Rollout *rollout_start(SchedulerContext *context, const char *tenant,
                            const Api__StartRolloutRequest *request, Arena *arena, GError **error)
{
    return edit_rollout(
        (RolloutState){ .context = context, .arena = arena, .tenant = tenant, .name = request->template_ },
        begin, request, error);
}

static gboolean check_any(const RolloutState *state, GError **error)
{
    return state->rollout || fail(error, ERR_NOT_FOUND, "template \"%s\" has had no rollout", state->name);
}

Api__Rollout *rollout_get(SchedulerContext *context, const char *tenant, const char *template, Arena *arena,
                          GError **error)
{
    RolloutState state = { .context = context, .arena = arena, .tenant = tenant, .name = template };
    if (!rollout_state_read(&state, error) || !check_any(&state, error))
        return NULL;
    /* Runners go on taking the code as they wake, and may fail on it long after the rollout's end. */
    Api__Rollout *status = state.rollout->status;
    return status->state != ROLLOUT(COMPLETE) || failures_gather(&state, NULL, error) ? status : NULL;
}

static gboolean undo(RolloutState *state, const void *arg, gboolean *has_changed, GError **error)
{
    const Api__UndoRolloutRequest *request = arg;
    if (!check_any(state, error))
        return FALSE;
    const Api__Rollout *status = state->rollout->status;
    if (request->start_time_us && request->start_time_us != status->start_time_us)
        return fail(error, ERR_PRECONDITION, "a rollout of %s has begun since", status->code);
    if (status->state == ROLLOUT(ROLLING_BACK) || status->state == ROLLOUT(ROLLED_BACK))
        return TRUE;
    *has_changed = TRUE;
    rollout_state_roll_back(state, "", TRUE);
    return TRUE;
}

Api__Rollout *rollout_undo(SchedulerContext *context, const char *tenant,
                           const Api__UndoRolloutRequest *request, Arena *arena, GError **error)
{
    return edit_rollout(
        (RolloutState){ .context = context, .arena = arena, .tenant = tenant, .name = request->template_ },
        undo, request, error);
}
