/* What a runner's processes have printed. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields. What is stored of an earlier sandbox, then what the present one has. */
RunnerView *output_gather(RunnerHandle *handle, GByteArray *output, GError **error);
