#include "scheduler/rollout/rollout_state.h"

#include "common/base/text.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/cluster/versions.h"

#define LIMIT_UNDONE 256

static char *key_of(const RolloutState *state, const char *prefix)
{
    return key_named(state->arena, prefix, state->tenant, state->name);
}

gboolean rollout_state_read(RolloutState *state, GError **error)
{
    EtcdPage pages[2];
    if (!name_check("template", state->name, error) ||
        !etcd_read(state->context->etcd,
                   (EtcdRange[]){ { .from = key_of(state, KEYS_TEMPLATES) },
                                  { .from = key_of(state, KEYS_ROLLOUTS) } },
                   2, state->arena, pages, error))
        return FALSE;
    if (!pages[0].count)
        return fail(error, ERR_NOT_FOUND, "there is no template \"%s\" that has been applied", state->name);
    state->template_has_changed = state->code_has_changed = state->rejection_has_changed = FALSE;
    state->template_revision = pages[0].pairs->revision;
    state->rollout_revision = pages[1].count ? pages[1].pairs->revision : 0;
    state->template = etcd_decode(pages[0].pairs, &stored__template__descriptor, state->arena, error);
    state->rollout = state->template && pages[1].count
                         ? etcd_decode(pages[1].pairs, &stored__rollout__descriptor, state->arena, error)
                         : NULL;
    return !*error;
}

gboolean rollout_state_check_unchanged(const RolloutState *state, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    RolloutState now = {
        .context = state->context, .arena = arena, .tenant = state->tenant, .name = state->name
    };
    return rollout_state_read(&now, error) && (now.rollout_revision == state->rollout_revision ||
                                               fail(error, ERR_ABORTED, "the rollout has changed"));
}

gboolean rollout_state_is_active(const RolloutState *state)
{
    return state->rollout && !state->rollout->status->end_time_us;
}

/* Other regions learn whether the code was rejected only at the rollout's end. A transaction may have one
 * replication version, and the write that decides the rejection may need it for the template. */
static gboolean write_rejection(const RolloutState *state, Txn *txn, GError **error)
{
    const Api__Rollout *status = state->rollout->status;
    if (state->rejection_has_changed)
        return code_set_rejected(state->context, state->tenant, status->code,
                                 status->state == ROLLOUT(ROLLING_BACK), txn, error);
    return rollout_state_is_active(state) ||
           code_replicate_rejection(state->context, state->tenant, status->code, txn, error);
}

/* Placements compare the template, so it is written only when it has to be. */
gboolean rollout_state_write(RolloutState *state, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    Stored__IndexEntry pointer = STORED__INDEX_ENTRY__INIT;
    pointer.version = state->rollout->version = FORMAT_VERSION;
    pointer.tenant = state->rollout->tenant = (char *)state->tenant;
    pointer.name = (char *)state->name;
    txn_require(txn, key_of(state, KEYS_ROLLOUTS), state->rollout_revision);
    txn_put(txn, key_of(state, KEYS_ROLLOUTS), state->rollout, 0);
    if (state->template_has_changed) {
        txn_require(txn, key_of(state, KEYS_TEMPLATES), state->template_revision);
        if (!state->code_has_changed)
            txn_put(txn, key_of(state, KEYS_TEMPLATES), state->template, 0);
        else if (!version_write(state->context, txn, key_of(state, KEYS_TEMPLATES), state->template, error))
            return FALSE;
    }
    if (!write_rejection(state, txn, error))
        return FALSE;
    if (rollout_state_is_active(state))
        txn_put(txn, key_of(state, KEYS_ROLLING), &pointer, 0);
    else
        txn_delete(txn, key_of(state, KEYS_ROLLING), NULL);
    state->rollout_revision = txn_commit(txn, state->context->etcd, error);
    return state->rollout_revision != 0;
}

void rollout_state_promote(RolloutState *state)
{
    Stored__Template *template = state->template;
    state->rollout->former = message_clone(state->arena, template);
    template->settled = g_steal_pointer(&template->open);
    template->template_->code = template->settled->release->spec->code;
    template->bundle = template->settled->release->bundle;
    state->template_has_changed = state->code_has_changed = state->rejection_has_changed = TRUE;
}

static void note_undone(Stored__Template *template, int64_t rollout, Arena *arena)
{
    size_t kept = MIN(template->n_undone, LIMIT_UNDONE - 1);
    int64_t *undone = arena_array(arena, int64_t, kept + 1);
    undone[0] = rollout;
    for (size_t i = 0; i < kept; i++)
        undone[i + 1] = template->undone[i];
    template->undone = undone;
    template->n_undone = kept + 1;
}

/* Other code that has been applied to the template since stays. */
void rollout_state_roll_back(RolloutState *state, char *problem, gboolean rejects_code)
{
    Stored__Template *template = state->template;
    const Stored__Template *former = g_steal_pointer(&state->rollout->former);
    Api__Rollout *status = state->rollout->status;
    if (former && g_str_equal(template->template_->code, status->code)) {
        template->template_->code = former->template_->code;
        template->bundle = former->bundle;
        state->code_has_changed = TRUE;
    }
    template->settled = former ? former->settled : template->settled;
    template->open = NULL;
    note_undone(template, status->start_time_us, state->arena);
    state->template_has_changed = TRUE;
    state->rejection_has_changed = rejects_code && !state->rollout->keeps_code;
    state->rollout->n_wave = 0;
    status->state = ROLLOUT(ROLLING_BACK);
    status->problem = problem;
    status->end_time_us = status->deferred = status->remaining = 0;
}

void rollout_state_close(RolloutState *state)
{
    Api__Rollout *status = state->rollout->status;
    status->state = status->state == ROLLOUT(ROLLING) ? ROLLOUT(COMPLETE) : ROLLOUT(ROLLED_BACK);
    status->end_time_us = g_get_real_time();
}
