/* Generates bash completion from the table of commands. */
#pragma once
#include "cli/shell/command.h"

/* A script to source. `groups` is as for cli_parse(). */
char *completion_format(const Command *const *groups);
