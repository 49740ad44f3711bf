/* Feeds bytes from a coroutine to a blocking function that runs on the thread pool. Every function here
 * yields, except the one that creates a feeder. */
#pragma once
#include "common/base/message.h"

typedef struct Feeder Feeder;

/* The consumer reads from `input`, and may return before the end of the input. */
typedef gboolean (*ConsumeFunc)(int input, void *arg, GError **error);

Feeder *feeder_start(ConsumeFunc func, void *arg, GError **error);
/* Fails if the consumer has failed. Data that is written after the consumer has succeeded is dropped. */
gboolean feeder_write(Feeder *feeder, Binary data, GError **error);
/* Ends the input, and returns the consumer's result. */
gboolean feeder_finish(Feeder *feeder, GError **error);
void feeder_free(Feeder *feeder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Feeder, feeder_free)
