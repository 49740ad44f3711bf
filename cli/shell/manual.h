/* Generates the man page from the table of commands. */
#pragma once
#include "cli/shell/command.h"

/* Returns the page in roff. `groups` is as for cli_parse(). */
char *manual_format(const Command *const *groups);
