/* The schedulers, which are real, and what befalls them and all else during the storm. */
#pragma once
#include "scheduler/simulator/machine.h"

#define KEPT_EVENTS 200

void schedulers_start(void);
/* Whatever they break heals by itself, within this time. */
#define LONGEST_FAULT_MS (3 * LEASE_MS)
void faults_start(Machine *const *machines, size_t count);
