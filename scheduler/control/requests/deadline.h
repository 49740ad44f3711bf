/* Routine operations wait for work. A hibernation, swap, rebase or move lets the input in hand end, up to a
 * deadline, and then fails. Only `force` interrupts. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* From a request's fields. ERR_INVALID past the limit. */
Stored__Patience *deadline_terms_new(gboolean force, uint64_t deadline_ms, Arena *arena, GError **error);
gboolean deadline_terms_expired(const Stored__Patience *deadline_terms);
/* Whether work is to be interrupted now. */
gboolean deadline_terms_force_now(const Stored__Patience *deadline_terms);

/* Yields, and replaces the view, until the runner has no input in hand or force applies. Its node then keeps
 * the next input back for a few seconds. ERR_PRECONDITION at the deadline. */
gboolean await_input_end(RunnerHandle *handle, RunnerView **view, const Stored__Patience *deadline_terms,
                         GError **error);
