/* Carries a change of a template's egress rules or credentials to its runners that are on nodes. All others
 * get it when they are placed, in a transaction that compares the template.
 *
 * Nothing is recorded about this work. A scheduler that becomes the sweeper compares the runners with every
 * template that it has not dealt with itself, and so finishes what a crashed one has left. */
#pragma once
#include "scheduler/state/context.h"

typedef struct Allowances Allowances;

/* Yields until it knows the templates. It follows them for the life of the process. */
Allowances *allowances_follow(SchedulerContext *context);
/* Yields. For the sweeper: updates the runners of the templates that have changed since the last call. */
gboolean allowances_update(Allowances *allowances, GError **error);
