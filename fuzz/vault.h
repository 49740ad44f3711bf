/* A store in memory under a fixed key, so that a target can seal its input and get behind the encryption.
 * Whoever links it does the work of loop_offload() in the calling thread, and needs no coroutine. */
#pragma once
#include "common/store/object.h"

/* Its tenant is "acme", and its key's id "fuzz". */
const Vault *fuzz_vault(void);
/* Stores an object as the product would. It replaces any of that name. */
void fuzz_put(const char *kind, const char *name, Binary content);
