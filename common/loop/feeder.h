/* Feeds bytes from a coroutine to a function that blocks, on the thread pool. All but the first yield. */
#pragma once
#include "common/base/message.h"

typedef struct Feeder Feeder;

/* It reads `input`, and may return before the end of that. */
typedef gboolean (*ConsumeFunc)(int input, void *arg, GError **error);

Feeder *feeder_start(ConsumeFunc func, void *arg, GError **error);
/* Fails if the function has. What comes after its success is dropped. */
gboolean feeder_write(Feeder *feeder, Binary data, GError **error);
/* Ends the input, and returns the function's result. */
gboolean feeder_finish(Feeder *feeder, GError **error);
void feeder_free(Feeder *feeder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Feeder, feeder_free)
