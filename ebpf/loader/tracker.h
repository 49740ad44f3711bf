/* Tracks which chunks of loop devices are written. The program keeps running while the node agent is not.
 * A device is identified by its sequence number. No call yields, and all are safe from any thread. */
#pragma once
#include "common/base/message.h"

typedef struct Tracker Tracker;

/* Opens the program that is pinned in the state folder, and loads it first if there is none. */
Tracker *tracker_load(const char *state_dir, GError **error);
void tracker_free(Tracker *tracker);

/* Returns how often the kernel has skipped a run of the program. Once the number has risen, any bitmap may
 * be incomplete. */
uint64_t tracker_misses(const Tracker *tracker);

/* Gives the device an empty bitmap of that many bytes. Nothing may be writing to it. */
gboolean tracker_reset(const Tracker *tracker, uint64_t device, size_t bitmap_bytes);
/* Fills the bitmap. FALSE if the device has none. */
gboolean tracker_read(const Tracker *tracker, uint64_t device, Binary bitmap);
void tracker_forget(const Tracker *tracker, uint64_t device);
