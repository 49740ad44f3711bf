/* The schedulers, which are real, and what befalls them and all else during the storm. */
#pragma once
#include "scheduler/simulator/machine.h"

void schedulers_start(void);
/* Whatever they break mends by itself, within a minute. */
void faults_start(Machine *const *machines, size_t count);
