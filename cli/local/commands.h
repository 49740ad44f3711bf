/* `torpor local`: a whole cluster on this machine. */
#pragma once
#include "cli/shell/command.h"

/* Ended by an empty one. */
extern const Command local_commands[];
