/* What the main() of every daemon does. */
#pragma once
#include "common/loop/loop.h"

/* Runs in a coroutine. It returns once the daemon is serving, or has finished a one-time job. */
typedef gboolean (*DaemonStart)(const char *config_path, GError **error);

/* Parses --config, --version and `options`, calls `start`, and serves until SIGINT or SIGTERM. Daemons are
 * built to be killed at any moment, so stopping is just exiting. */
G_GNUC_NORETURN void daemon_main(int argc, char **argv, const char *summary, const GOptionEntry *options,
                                 DaemonStart start);
/* Makes the daemon run `func` in a coroutine before it exits, to flush what is still buffered. `func` must
 * not take long. */
void daemon_at_stop(LoopFunc func, void *arg);
