/* Brings a session what comes from outside: inputs, cancellations, and the order to suspend. */
#pragma once
#include "nodeagent/runner/context.h"
#include "nodeagent/sandbox/link.h"

/* The way to a runner process. Whoever changes `state` sends an update before yielding. */
typedef struct {
    Link *link;
    Stored__SessionState state;
} Process;

/* Yields. Sends the lines and the state, and lets init forget that many bytes of what the process wrote. */
gboolean process_update(Process *process, const GString *lines, size_t release_bytes, GError **error);

typedef struct InputDelivery InputDelivery;

/* It looks at the process again whenever the context's condition is broadcast. Until that is ready, it only
 * ends inputs that are cancelled. */
InputDelivery *input_delivery_start(SessionContext *context, Process *process);
/* Yields. */
void input_delivery_stop(InputDelivery *delivery);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(InputDelivery, input_delivery_stop)
