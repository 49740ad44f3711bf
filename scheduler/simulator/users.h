/* Applications and operators, who call the public API for as long as the storm lasts. */
#pragma once
#include "scheduler/simulator/machine.h"

#define USERS_TOKEN "token"

/* Yields until the templates exist. */
void users_start(Machine *const *machines, size_t machine_count, size_t applications, size_t operators);
gboolean users_are_done(void);
/* Yields. Reads every log that is left, and returns their number. */
size_t users_read_logs(void);
