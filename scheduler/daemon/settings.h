/* A scheduler's config, and the files that it names. */
#pragma once
#include "scheduler/server/startup/scheduler.h"

/* Fills in what scheduler_start() needs. Errors begin with the key that is at fault. */
gboolean settings_load(Scheduler *scheduler, Config__Scheduler *config, Keyring *keyring, Arena *arena,
                       GError **error);
