/* Watches a running instance: it stores the disk from time to time, freezes the sandbox when that is idle,
 * and later asks for its hibernation. Freezing and thawing are this node's affair, and are only reported. */
#pragma once
#include "nodeagent/agent/instance.h"

/* With `announce`, the scheduler may have an older report. */
void idle_start(Instance *instance, gboolean announce);
/* Yields, and leaves the sandbox thawed. */
void idle_stop(Instance *instance);
/* Yields. Notices if the last detached command has ended. */
void idle_look_for_commands(Instance *instance);

/* The rest never yield. This one is for any activity. */
void idle_stir(Instance *instance);
/* The CPU time that counts as activity; and whether enough has been added to an earlier reading of it. */
uint64_t idle_cpu_us(const Instance *instance);
gboolean idle_is_computing(const Instance *instance, uint64_t earlier_us, int64_t since);
/* Whether it has asked to hibernate, and that still holds. */
gboolean idle_is_leaving(const Instance *instance);
/* Whether it has been idle for long enough to give way to others. Then the second has it hibernate. */
gboolean idle_may_give_way(const Instance *instance);
void idle_crowd_out(Instance *instance);
/* Has a snapshot taken in the background. */
void idle_save_soon(Instance *instance);
/* For the end of a command or a file call. If the disk has changed, a snapshot follows after a moment of
 * quiet. */
void idle_note_call_ended(Instance *instance);

/* `error` is NULL after a success. */
void idle_note_snapshot(Instance *instance, const GError *error);
/* Sends the scheduler a new report, in the background. */
void idle_report(Instance *instance);
/* Yields, for a bounded time, until the scheduler has the last one. */
void idle_await_report(Instance *instance);
