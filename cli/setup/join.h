/* `torpor node token` and `torpor node join`. */
#pragma once
#include "cli/shell/command.h"

gboolean join_make_token(Cli *cli, GError **error);
gboolean join_node(Cli *cli, GError **error);
