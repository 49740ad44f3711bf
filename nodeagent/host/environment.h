/* The variables of a sandbox's processes. */
#pragma once
#include <glib.h>

#include "torpor/stored/v1/records.pb-c.h"

GStrv environment_of(const Stored__Assignment *assignment, gboolean is_runner_process);
