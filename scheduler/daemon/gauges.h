/* A scheduler's health, and its picture of the fleet as metrics. */
#pragma once
#include "scheduler/server/startup/scheduler.h"

/* `which` is static. */
void gauges_note_certificate(const char *which, int64_t expire_time_us);
/* It may come before the scheduler's start. */
gboolean scheduler_gauges_serve(Scheduler *scheduler, GError **error);
