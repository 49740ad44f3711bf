/* A rollout's record with its template's, as read at one moment and changed together. */
#pragma once
#include "scheduler/state/context.h"

#define ROLLOUT(name) API__ROLLOUT_STATE__ROLLOUT_STATE_##name

typedef struct {
    SchedulerContext *context;
    Arena *arena;
    const char *tenant, *name;
    Stored__Template *template;
    Stored__Rollout *rollout; /* NULL if the template has had none. */
    int64_t template_revision, rollout_revision;
    gboolean template_has_changed;
    gboolean code_has_changed;      /* Other regions get the template's code, and nothing of its rollouts. */
    gboolean rejection_has_changed; /* The rollout has just settled on its code, or taken that back. */
} RolloutState;

/* Yields. The first four fields must be set. ERR_NOT_FOUND if there is no such template. */
gboolean rollout_state_read(RolloutState *state, GError **error);
/* Yields. ERR_ABORTED if the rollout's record has changed since it was read. */
gboolean rollout_state_check_unchanged(const RolloutState *state, GError **error);
/* Yields. ERR_ABORTED if either record has changed. */
gboolean rollout_state_write(RolloutState *state, GError **error);

gboolean rollout_state_is_active(const RolloutState *state);
/* The changes of phase. */
void rollout_state_promote(RolloutState *state);
/* With `rejects_code`, the name alone no longer stands for the rollout's version. */
void rollout_state_roll_back(RolloutState *state, char *problem, gboolean rejects_code);
void rollout_state_close(RolloutState *state);
