/* Which code a runner has and should have, as pure functions of its record and its template's. They replace
 * what the runner points to and never edit it; the results borrow from their arguments. */
#pragma once
#include "common/base/message.h"
#include "torpor/stored/v1/records.pb-c.h"

#define SWAP_KIND(name) STORED__SWAP_KIND__SWAP_KIND_##name

/* The part of a spec that a swap replaces. */
Stored__Release *release_of(const Api__Template *spec, const char *bundle, Arena *arena);
/* The runner's whole spec, as it would be with the release. */
Api__Template *release_spec(const Stored__Runner *runner, const Stored__Release *release, Arena *arena);

/* Begins a client's swap, which replaces any that is under way. Returns its id, or zero if the runner has
 * that release already. `template` may be NULL. */
uint64_t release_ask(Stored__Runner *runner, const Stored__Template *template, Stored__Release *release,
                     gboolean pin, Arena *arena);
/* Sets whether rollouts leave the runner's code alone. */
void release_pin(Stored__Runner *runner, gboolean pinned);

/* Whether it has a swap under way that rollouts must wait for. */
gboolean release_is_occupied(const Stored__Runner *runner);
/* Begins or drops a swap, as the template's rollouts call for, and returns whether it has. The open rollout
 * counts only if `rollout` names it. */
gboolean release_follow(Stored__Runner *runner, const Stored__Template *template, int64_t rollout,
                        Arena *arena);
/* For a runner that is about to be placed. It takes the template's settings too. `template` may be NULL. */
void release_follow_at_start(Stored__Runner *runner, const Stored__Template *template, Arena *arena);

/* Makes a new runner the throwaway canary of a rollout. It starts with a swap to the target, even if it has
 * that code, and follows no other rollout. */
void release_make_canary(Stored__Runner *runner, const Stored__Target *target, Arena *arena);

/* Ends the swap that is under way as a success. */
void release_accept(Stored__Runner *runner, Arena *arena);
/* Ends the swap that is under way as a failure. With `is_retryable`, a rollout's swap is tried again at the
 * next wake. */
void release_reject(Stored__Runner *runner, char *problem, gboolean is_retryable);

/* For an input that the process has finished. `failure` is NULL if it was handled. A rollout has failed on
 * the runner while the handled inputs do not outnumber the failed ones, or after three failures in a row. */
void release_note_turn(Stored__Runner *runner, const char *failure, Arena *arena);
/* For an exit of the process. TRUE if the runner is on its way back to its earlier code. */
gboolean release_note_exit(Stored__Runner *runner, const char *cause, Arena *arena);
/* Notes a commit. After it the runner keeps its code, since the earlier code may not understand the new
 * state. */
void release_note_commit(Stored__Runner *runner);
