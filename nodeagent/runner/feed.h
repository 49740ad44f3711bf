/* Brings a session what comes from outside: inputs, cancellations, and the order to suspend. */
#pragma once
#include "nodeagent/host/link.h"
#include "nodeagent/runner/seat.h"

/* The way to a runner process. Whoever changes `state` sends an update before yielding. */
typedef struct {
    Link *link;
    Stored__SessionState state;
} Process;

/* Yields. Sends the lines and the state, and lets init forget that many bytes of what the process wrote. */
gboolean process_update(Process *process, const GString *lines, size_t release_bytes, GError **error);

typedef struct Feed Feed;

/* It looks at the process again whenever the seat's condition is broadcast. Until that is ready, it only ends
 * inputs that are cancelled. */
Feed *feed_start(Seat *seat, Process *process);
/* Yields. */
void feed_stop(Feed *feed);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Feed, feed_stop)
