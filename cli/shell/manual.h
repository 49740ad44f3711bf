/* The CLI's man page, from its commands. */
#pragma once
#include "cli/shell/command.h"

/* In roff. `groups` is as for cli_parse(). */
char *manual_format(const Command *const *groups);
