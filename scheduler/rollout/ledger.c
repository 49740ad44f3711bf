#include "scheduler/rollout/ledger.h"

#include "common/base/text.h"
#include "scheduler/state/codes.h"
#include "scheduler/state/stamps.h"

#define LIMIT_UNDONE 256

static char *key_of(const Ledger *ledger, const char *prefix)
{
    return key_named(ledger->arena, prefix, ledger->tenant, ledger->name);
}

gboolean ledger_read(Ledger *ledger, GError **error)
{
    EtcdPage pages[2];
    if (!name_check("template", ledger->name, error) ||
        !etcd_read(ledger->region->etcd,
                   (EtcdRange[]){ { key_of(ledger, KEYS_TEMPLATES) }, { key_of(ledger, KEYS_ROLLOUTS) } }, 2,
                   ledger->arena, pages, error))
        return FALSE;
    if (!pages[0].count)
        return fail(error, ERR_NOT_FOUND, "there is no template \"%s\" that has been applied", ledger->name);
    ledger->template_has_changed = ledger->code_has_changed = ledger->verdict_has_changed = FALSE;
    ledger->template_revision = pages[0].pairs->revision;
    ledger->rollout_revision = pages[1].count ? pages[1].pairs->revision : 0;
    ledger->template = etcd_decode(pages[0].pairs, &stored__template__descriptor, ledger->arena, error);
    ledger->rollout = ledger->template && pages[1].count
                          ? etcd_decode(pages[1].pairs, &stored__rollout__descriptor, ledger->arena, error)
                          : NULL;
    return !*error;
}

gboolean ledger_check_unchanged(const Ledger *ledger, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Ledger now = { .region = ledger->region, .arena = arena, .tenant = ledger->tenant, .name = ledger->name };
    return ledger_read(&now, error) && (now.rollout_revision == ledger->rollout_revision ||
                                        fail(error, ERR_ABORTED, "the rollout has changed"));
}

gboolean ledger_is_going(const Ledger *ledger)
{
    return ledger->rollout && !ledger->rollout->status->end_time_us;
}

/* Other regions hear of the verdict at the rollout's end, since the write that changes it may have the
 * template's stamp. */
static gboolean write_verdict(const Ledger *ledger, Txn *txn, GError **error)
{
    const Api__Rollout *status = ledger->rollout->status;
    if (ledger->verdict_has_changed)
        return code_set_verdict(ledger->region, ledger->tenant, status->code,
                                status->state == ROLLOUT(ROLLING_BACK), txn, error);
    return ledger_is_going(ledger) ||
           code_share_verdict(ledger->region, ledger->tenant, status->code, txn, error);
}

/* Placements compare the template, so it is written only when it has to be. */
gboolean ledger_write(Ledger *ledger, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    Stored__Pointer pointer = STORED__POINTER__INIT;
    pointer.version = ledger->rollout->version = FORMAT_VERSION;
    pointer.tenant = ledger->rollout->tenant = (char *)ledger->tenant;
    pointer.name = (char *)ledger->name;
    txn_require(txn, key_of(ledger, KEYS_ROLLOUTS), ledger->rollout_revision);
    txn_put(txn, key_of(ledger, KEYS_ROLLOUTS), ledger->rollout, 0);
    if (ledger->template_has_changed) {
        txn_require(txn, key_of(ledger, KEYS_TEMPLATES), ledger->template_revision);
        if (!ledger->code_has_changed)
            txn_put(txn, key_of(ledger, KEYS_TEMPLATES), ledger->template, 0);
        else if (!stamp_write(ledger->region, txn, key_of(ledger, KEYS_TEMPLATES), ledger->template, error))
            return FALSE;
    }
    if (!write_verdict(ledger, txn, error))
        return FALSE;
    if (ledger_is_going(ledger))
        txn_put(txn, key_of(ledger, KEYS_ROLLING), &pointer, 0);
    else
        txn_delete(txn, key_of(ledger, KEYS_ROLLING), NULL);
    ledger->rollout_revision = txn_commit(txn, ledger->region->etcd, error);
    return ledger->rollout_revision != 0;
}

void ledger_settle(Ledger *ledger)
{
    Stored__Template *template = ledger->template;
    ledger->rollout->former = message_clone(ledger->arena, template);
    template->settled = g_steal_pointer(&template->open);
    template->template_->code = template->settled->release->spec->code;
    template->bundle = template->settled->release->bundle;
    ledger->template_has_changed = ledger->code_has_changed = ledger->verdict_has_changed = TRUE;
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
void ledger_turn_back(Ledger *ledger, char *problem, gboolean rejects_code)
{
    Stored__Template *template = ledger->template;
    const Stored__Template *former = g_steal_pointer(&ledger->rollout->former);
    Api__Rollout *status = ledger->rollout->status;
    if (former && g_str_equal(template->template_->code, status->code)) {
        template->template_->code = former->template_->code;
        template->bundle = former->bundle;
        ledger->code_has_changed = TRUE;
    }
    template->settled = former ? former->settled : template->settled;
    template->open = NULL;
    note_undone(template, status->start_time_us, ledger->arena);
    ledger->template_has_changed = TRUE;
    ledger->verdict_has_changed = rejects_code && !ledger->rollout->keeps_code;
    ledger->rollout->n_wave = 0;
    status->state = ROLLOUT(ROLLING_BACK);
    status->problem = problem;
    status->end_time_us = status->deferred = status->remaining = 0;
}

void ledger_close(Ledger *ledger)
{
    Api__Rollout *status = ledger->rollout->status;
    status->state = status->state == ROLLOUT(ROLLING) ? ROLLOUT(COMPLETE) : ROLLOUT(ROLLED_BACK);
    status->end_time_us = g_get_real_time();
}
