#include "scheduler/rollout/failures.h"

#define LIMIT_LISTED_FAILURES 10

void failures_list(const RolloutState *state, const char *runner, const char *problem)
{
    Api__Rollout *status = state->rollout->status;
    if (status->n_failures >= LIMIT_LISTED_FAILURES)
        return;
    Api__RolloutFailure **failures = arena_array(state->arena, Api__RolloutFailure *, status->n_failures + 1);
    for (size_t i = 0; i < status->n_failures; i++) {
        if (status->state != ROLLOUT(ROLLING_BACK) && g_str_equal(status->failures[i]->runner, runner))
            return;
        failures[i] = status->failures[i];
    }
    Api__RolloutFailure *failure = message_new(state->arena, &api__rollout_failure__descriptor);
    failure->runner = arena_strdup(state->arena, runner);
    failure->problem = arena_strdup(state->arena, problem);
    failures[status->n_failures++] = failure;
    status->failures = failures;
}

gboolean failures_gather(const RolloutState *state, gboolean *blames_code, GError **error)
{
    Api__Rollout *status = state->rollout->status;
    Etcd *etcd = state->context->etcd;
    Arena *arena = state->arena;
    const char *folder = key_of_failures(arena, state->tenant, state->name, status->start_time_us);
    EtcdRange range = { .from = folder,
                        .to = etcd_prefix_end(arena, folder),
                        .limit = LIMIT_LISTED_FAILURES };
    EtcdPage page;
    if (!etcd_read(etcd, &range, 1, arena, &page, error))
        return FALSE;
    status->failed = MAX(status->failed, page.total);
    size_t blameless = 0;
    for (size_t i = 0; i < page.count; i++) {
        const char *key = key_named(arena, KEYS_RUNNERS, state->tenant, page.pairs[i].key + strlen(folder));
        const Stored__Runner *runner = etcd_get(etcd, key, &stored__runner__descriptor, arena, error);
        if (*error)
            return FALSE;
        if (runner && runner->tried_rollout == status->start_time_us && *runner->rollout_problem) {
            failures_list(state, runner->name, runner->rollout_problem);
            blameless += runner->rollout_may_pass;
        }
    }
    if (blames_code)
        *blames_code = !blameless || blameless < page.count;
    return TRUE;
}

gboolean failures_judge(RolloutState *state, gboolean is_canary, GError **error)
{
    const Api__Rollout *status = state->rollout->status;
    gboolean blames_code = TRUE;
    if (!failures_gather(state, &blames_code, error))
        return FALSE;
    if (is_canary && status->failed)
        rollout_state_roll_back(state, "the canary has failed", blames_code);
    else if (status->failed > status->pace->max_failures)
        rollout_state_roll_back(state,
                                arena_printf(state->arena,
                                             "it has failed on %u runners, and at most %u may fail",
                                             status->failed, status->pace->max_failures),
                                blames_code);
    return TRUE;
}
