/* Inputs that are sent later. */
#pragma once
#include "cli/shell/client.h"

/* The rest of `send`, with --after or --every. */
gboolean send_later(Cli *cli, Binary data, GError **error);
