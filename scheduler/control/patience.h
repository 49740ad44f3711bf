/* Routine operations wait for work. A hibernation, swap, rebase or move lets the input in hand end, up to a
 * deadline, and then fails. Only `force` interrupts. */
#pragma once
#include "scheduler/state/entry.h"

/* From a request's fields. ERR_INVALID past the limit. */
Stored__Patience *patience_new(gboolean force, uint64_t deadline_ms, Arena *arena, GError **error);
gboolean patience_is_over(const Stored__Patience *patience);
/* Whether work is to be interrupted now. */
gboolean patience_forces(const Stored__Patience *patience);

/* Yields, and replaces the view, until the runner has no input in hand or force applies. Its node then keeps
 * the next input back for a few seconds. ERR_PRECONDITION at the deadline. */
gboolean patience_await_turn(Entry *entry, View **view, const Stored__Patience *patience, GError **error);
