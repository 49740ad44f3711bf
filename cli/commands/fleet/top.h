#pragma once
#include "cli/shell/command.h"

/* Runs `torpor top`. */
gboolean top_command(Cli *cli, GError **error);
