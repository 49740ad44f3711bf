/* What a runner's processes have printed. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields. Fills `output` with what is stored of an earlier sandbox, followed by what the present one has
 * printed. */
RunnerView *output_gather(RunnerHandle *handle, GByteArray *output, GError **error);
