/* A rollout's record with its template's, as read at one moment and changed together. */
#pragma once
#include "scheduler/state/region.h"

#define ROLLOUT(name) API__ROLLOUT_STATE__ROLLOUT_STATE_##name

typedef struct {
    Region *region;
    Arena *arena;
    const char *tenant, *name;
    Stored__Template *template;
    Stored__Rollout *rollout; /* NULL if the template has had none. */
    int64_t template_revision, rollout_revision;
    gboolean template_has_changed;
    gboolean code_has_changed;    /* Other regions get the template's code, and nothing of its rollouts. */
    gboolean verdict_has_changed; /* The rollout has just settled on its code, or taken that back. */
} Ledger;

/* Yields. The first four fields must be set. ERR_NOT_FOUND if there is no such template. */
gboolean ledger_read(Ledger *ledger, GError **error);
/* Yields. ERR_ABORTED if the rollout's record has changed since it was read. */
gboolean ledger_check_unchanged(const Ledger *ledger, GError **error);
/* Yields. ERR_ABORTED if either record has changed. */
gboolean ledger_write(Ledger *ledger, GError **error);

gboolean ledger_is_going(const Ledger *ledger);
/* The changes of phase. */
void ledger_settle(Ledger *ledger);
/* With `rejects_code`, the name alone no longer stands for the rollout's version. */
void ledger_turn_back(Ledger *ledger, char *problem, gboolean rejects_code);
void ledger_close(Ledger *ledger);
