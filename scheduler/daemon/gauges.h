/* A scheduler's health, and its picture of the fleet as metrics. */
#pragma once
#include "scheduler/server/scheduler.h"

/* It may come before the scheduler's start. */
gboolean gauges_serve(Scheduler *scheduler, GError **error);
