/* `torpor local`: a whole cluster on this machine. */
#pragma once
#include "cli/shell/command.h"

/* The list ends with an empty command. */
extern const Command local_commands[];
