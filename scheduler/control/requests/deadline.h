/* A hibernation, swap, rebase or move lets the runner finish its current input. It waits up to a deadline,
 * and then fails. Only `force` interrupts the input. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Makes the terms from a request's `force` and `deadline_ms`. ERR_INVALID if the deadline is past the limit.
 */
Stored__TurnDeadline *deadline_terms_new(gboolean force, uint64_t deadline_ms, Arena *arena, GError **error);
/* Whether the deadline has passed. */
gboolean deadline_terms_expired(const Stored__TurnDeadline *deadline_terms);
/* Whether the runner's work is to be interrupted now. */
gboolean deadline_terms_force_now(const Stored__TurnDeadline *deadline_terms);

/* Yields, and replaces the view, until the runner is handling no input or force applies. Its node then holds
 * the next input back for a few seconds. ERR_PRECONDITION at the deadline. */
gboolean await_input_end(RunnerHandle *handle, RunnerView **view, const Stored__TurnDeadline *deadline_terms,
                         GError **error);
