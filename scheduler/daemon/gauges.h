/* Serves a scheduler's health check, and its cache of the fleet as metrics. */
#pragma once
#include "scheduler/server/startup/scheduler.h"

/* Publishes when a certificate expires. `which` must be a static string. */
void gauges_note_certificate(const char *which, int64_t expire_time_us);
/* Starts serving. It may be called before scheduler_start(). */
gboolean scheduler_gauges_serve(Scheduler *scheduler, GError **error);
