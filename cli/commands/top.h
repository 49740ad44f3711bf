#pragma once
#include "cli/shell/command.h"

gboolean top(Cli *cli, GError **error);
