/* Measures how long the loop goes without polling, and exports that as metrics. An iteration is the work
 * between two polls. Nothing here wakes an idle process. */
#pragma once

/* Starts measuring. `daemon` is the label of the metrics, and must last as long as the process. */
void stall_watch(const char *daemon);
/* The loop's callbacks call this before they do any work. The first call after a poll begins an iteration. */
void stall_begin_iteration(void);
/* The loop calls this before it polls again. */
void stall_end_iteration(void);
