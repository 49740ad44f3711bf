/* The parent of a command. Whatever the command orphans becomes its child, so it can kill all of that, in any
 * session. It ends as the command does; then what is left in the background passes to init. */
#pragma once
#include <signal.h>

#include "nodeagent/init/process/program.h"

/* Carries an order from init, which must have it blocked when it forks. To init it carries the wait status of
 * a service that has failed, or zero once the service has recovered. */
#define SUPERVISOR_SIGNAL SIGRTMAX
/* The start of the line that follows the output of a service's failed run. */
#define SUPERVISOR_NOTICE "torpor: the service has ended with status "

/* In a child of init that has the command's stdio. */
_Noreturn void supervisor_run(const Program *program);
/* Has it pass a signal on, as WireSignal describes. */
void supervisor_order(pid_t supervisor, int signal);
