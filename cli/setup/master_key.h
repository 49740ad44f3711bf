/* The three steps that replace a master key. */
#pragma once
#include "cli/shell/command.h"

gboolean master_key_add(Cli *cli, GError **error);
gboolean master_key_rotate(Cli *cli, GError **error);
gboolean master_key_prune(Cli *cli, GError **error);
