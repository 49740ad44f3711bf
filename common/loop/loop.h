/* The process's one event loop, and the threads that work for it. */
#pragma once
#include "common/base/error.h"
#include "common/loop/events.h"

/* Runs `main` as a coroutine, with the loop under it, until it returns. */
void loop_run(LoopFunc main, void *arg);

/* Yields while a pool thread runs `func`. It cannot be cancelled, so `arg` can be on the caller's stack. */
typedef gboolean (*BlockingFunc)(void *arg, GError **error);
gboolean loop_offload(BlockingFunc func, void *arg, GError **error);
/* Runs tree_remove() on the thread pool. */
gboolean loop_remove_tree(const char *path, GError **error);

/* Yields until SIGINT or SIGTERM arrives. */
void loop_wait_for_stop(void);
/* From now on, each such signal spawns a coroutine, unless the process was started with it ignored. */
void loop_on_signal(int number, LoopFunc func, void *arg);

/* Ends the process without running library destructors, which would race with gRPC's threads. */
G_GNUC_NORETURN void loop_exit(int status);
