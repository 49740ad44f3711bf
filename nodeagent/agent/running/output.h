/* What an instance's runner processes have printed, which its init keeps. Both calls yield. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* The sandbox must not be frozen. */
gboolean output_read(const Instance *instance, GByteArray *output, GError **error);
/* Hands the output to a scheduler before a hibernation. A failure is only logged. */
void output_keep(const Instance *instance);
