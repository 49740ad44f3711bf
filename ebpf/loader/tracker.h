/* The program that marks the chunks which are written on loop devices. It goes on while the agent is away. A
 * device is known by its sequence number. No call yields, and all are safe from any thread. */
#pragma once
#include "common/base/message.h"

typedef struct Tracker Tracker;

/* Takes over the one that is pinned in the state folder, or loads it. */
Tracker *tracker_load(const char *state_dir, GError **error);
void tracker_free(Tracker *tracker);

/* How often the kernel has left out a run of the program. Once this has risen, any bitmap may lack a bit. */
uint64_t tracker_misses(const Tracker *tracker);

/* Gives the device an empty bitmap of that many bytes. Nothing may be writing to it. */
gboolean tracker_reset(const Tracker *tracker, uint64_t device, size_t bitmap_bytes);
/* Fills the bitmap. FALSE if the device has none. */
gboolean tracker_read(const Tracker *tracker, uint64_t device, Binary bitmap);
void tracker_forget(const Tracker *tracker, uint64_t device);
