/* Copies the code, the images and the disks of a moving runner from its source region. All calls yield. */
#pragma once
#include "scheduler/regions/move_round.h"

/* Copies the runner's code and images, and notes which snapshots the copy has already. */
gboolean move_data_begin(MoveRound *move_round, GError **error);
/* Copies a manual snapshot that the source has named, unless the copy has it. */
gboolean move_data_take_snapshot(MoveRound *move_round, Stored__Snapshot *snapshot, GError **error);
/* Copies the newest snapshot, and drops the manual ones that the source no longer has. */
gboolean move_data_end(MoveRound *move_round, GError **error);
