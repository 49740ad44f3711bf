/* What callers ask of a rollout. */
#include "scheduler/core/release.h"
#include "scheduler/core/spec.h"
#include "scheduler/rollout/failures.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/state/codes.h"

#define LIMIT_WAVE 1000
#define LIMIT_PAUSE_MS (24 * 3600 * 1000ULL)

/* FALSE with no error if there is nothing to write. */
typedef gboolean (*EditFunc)(Ledger *ledger, const void *request, GError **error);

static Api__Rollout *edit(Ledger ledger, EditFunc func, const void *request, GError **error)
{
    while (ledger_read(&ledger, error) && func(&ledger, request, error) && !ledger_write(&ledger, error) &&
           error_is(*error, ERR_ABORTED))
        g_clear_error(error);
    if (*error)
        return NULL;
    rollout_drive(ledger.region, ledger.tenant, ledger.name);
    return ledger.rollout->status;
}

static Api__RolloutPace *settle_pace(const Api__RolloutPace *wanted, Arena *arena, GError **error)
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

static gboolean check_free(const Ledger *ledger, GError **error)
{
    if (ledger->rollout && ledger_is_going(ledger))
        return fail(error, ERR_PRECONDITION,
                    "the rollout of %s to template \"%s\" has not ended; wait, or undo it",
                    ledger->rollout->status->code, ledger->name);
    return *ledger->template->bundle ||
           fail(error, ERR_PRECONDITION, "template \"%s\" has no code", ledger->name);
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
static gboolean find_out_if_code_is_kept(const Ledger *ledger, GError **error)
{
    const Stored__Template *template = ledger->template;
    const char *code = ledger->rollout->status->code;
    if (!g_str_equal(template->template_->code, code))
        return TRUE;
    if (template->settled && g_str_equal(template->settled->release->spec->code, code)) {
        ledger->rollout->keeps_code = TRUE;
        return TRUE;
    }
    Census census = { .template = template->template_ };
    if (!etcd_scan(ledger->region->etcd, key_named(ledger->arena, KEYS_RUNNERS, ledger->tenant, ""), NULL,
                   count_runner, &census, error))
        return FALSE;
    ledger->rollout->keeps_code = census.with_its_code && !census.with_other_code;
    return TRUE;
}

static gboolean begin(Ledger *ledger, const void *arg, GError **error)
{
    const Api__StartRolloutRequest *request = arg;
    const Stored__Rollout *last = ledger->rollout;
    Arena *arena = ledger->arena;
    if (last && *request->idempotency_key && g_str_equal(last->idempotency_key, request->idempotency_key))
        return FALSE;
    Stored__Target *target = message_new(arena, &stored__target__descriptor);
    Api__Rollout *status = message_new(arena, &api__rollout__descriptor);
    target->release = release_of(ledger->template->template_, "", arena);
    if (!spec_check_key(request->idempotency_key, error) ||
        !(status->pace = settle_pace(request->pace, arena, error)) || !check_free(ledger, error) ||
        !code_find(ledger->region, ledger->tenant, request->code, target->release, arena, error))
        return FALSE;
    /* Whatever the clocks say, it comes after the last. */
    int64_t before_us = last ? last->status->start_time_us : ledger->template->create_time_us;
    status->start_time_us = target->rollout = MAX(g_get_real_time(), before_us + 1);
    status->template_ = request->template_;
    status->code = target->release->spec->code;
    status->state = ROLLOUT(ROLLING);
    ledger->rollout = message_new(arena, &stored__rollout__descriptor);
    ledger->rollout->status = status;
    ledger->rollout->idempotency_key = request->idempotency_key;
    ledger->template->open = target;
    ledger->template_has_changed = TRUE;
    return find_out_if_code_is_kept(ledger, error);
}

Api__Rollout *rollout_start(Region *region, const char *tenant, const Api__StartRolloutRequest *request,
                            Arena *arena, GError **error)
{
    return edit((Ledger){ region, arena, tenant, request->template_ }, begin, request, error);
}

static gboolean check_any(const Ledger *ledger, GError **error)
{
    return ledger->rollout || fail(error, ERR_NOT_FOUND, "template \"%s\" has had no rollout", ledger->name);
}

Api__Rollout *rollout_get(Region *region, const char *tenant, const char *template, Arena *arena,
                          GError **error)
{
    Ledger ledger = { region, arena, tenant, template };
    if (!ledger_read(&ledger, error) || !check_any(&ledger, error))
        return NULL;
    /* Runners go on taking the code as they wake, and may fail on it long after the rollout's end. */
    Api__Rollout *status = ledger.rollout->status;
    return status->state != ROLLOUT(COMPLETE) || failures_gather(&ledger, NULL, error) ? status : NULL;
}

static gboolean undo(Ledger *ledger, const void *arg, GError **error)
{
    const Api__UndoRolloutRequest *request = arg;
    if (!check_any(ledger, error))
        return FALSE;
    const Api__Rollout *status = ledger->rollout->status;
    if (request->start_time_us && request->start_time_us != status->start_time_us)
        return fail(error, ERR_PRECONDITION, "a rollout of %s has begun since", status->code);
    if (status->state == ROLLOUT(ROLLING_BACK) || status->state == ROLLOUT(ROLLED_BACK))
        return FALSE;
    ledger_turn_back(ledger, "", TRUE);
    return TRUE;
}

Api__Rollout *rollout_undo(Region *region, const char *tenant, const Api__UndoRolloutRequest *request,
                           Arena *arena, GError **error)
{
    return edit((Ledger){ region, arena, tenant, request->template_ }, undo, request, error);
}
