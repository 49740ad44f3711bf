/* The commands that set up the hosts of a cluster. */
#pragma once
#include "cli/shell/command.h"

extern const Command setup_commands[];
