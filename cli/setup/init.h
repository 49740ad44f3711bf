/* `torpor cluster init` and `torpor cluster add`. */
#pragma once
#include "cli/shell/command.h"

gboolean cluster_init(Cli *cli, GError **error);
gboolean cluster_add(Cli *cli, GError **error);
