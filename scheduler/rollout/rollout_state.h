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
    gboolean rejection_has_changed; /* The rollout has just promoted its code, or rejected it. */
} RolloutState;

/* Yields. The first four fields must be set. ERR_NOT_FOUND if there is no such template. */
gboolean rollout_state_read(RolloutState *state, GError **error);
/* Yields. ERR_ABORTED if the rollout's record has changed since it was read. */
gboolean rollout_state_check_unchanged(const RolloutState *state, GError **error);
/* Yields. ERR_ABORTED if either record has changed. */
gboolean rollout_state_write(RolloutState *state, GError **error);

/* Whether the template has a rollout that has not ended. */
gboolean rollout_state_is_active(const RolloutState *state);
/* Makes the rollout's code that of the template, so that every runner takes it when it is placed. */
void rollout_state_promote(RolloutState *state);
/* Begins to take runners back to their earlier code. With `rejects_code`, the code's name alone no longer
 * stands for the rollout's version. */
void rollout_state_roll_back(RolloutState *state, char *problem, gboolean rejects_code);
/* Ends the rollout, as complete or as rolled back. */
void rollout_state_close(RolloutState *state);
