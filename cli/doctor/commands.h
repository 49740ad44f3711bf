/* The command that checks a host. */
#pragma once
#include "cli/shell/command.h"

extern const Command doctor_commands[];
