/* Timers, which send an input later. */
#pragma once
#include "cli/shell/client.h"

/* Creates the timer for `torpor send` with --after or --every. */
gboolean send_later(Cli *cli, Binary data, GError **error);
