/* The main function that `torpor` and `torpor-full` share. */
#pragma once
#include "cli/shell/command.h"

/* Runs the command that `argv` names, reports its error, and exits with its status. */
G_GNUC_NORETURN void cli_main(const Command *const *groups, char **argv);
