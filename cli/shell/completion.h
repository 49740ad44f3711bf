/* The CLI's completion for bash, from its commands. */
#pragma once
#include "cli/shell/command.h"

/* A script to source. `groups` is as for cli_parse(). */
char *completion_format(const Command *const *groups);
