/* What a runner's processes have printed. */
#pragma once
#include "scheduler/state/entry.h"

/* Yields. What is stored of an earlier sandbox, then what the present one has. */
View *output_gather(Entry *entry, GByteArray *output, GError **error);
