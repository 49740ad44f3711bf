/* A store in memory under a fixed key, so that a target can seal its input and reach the code behind the
 * encryption. In a program that links it, loop_offload() runs in the calling thread and needs no
 * coroutine. */
#pragma once
#include "common/store/object.h"

/* Its tenant is "acme", and its key's id "fuzz". */
const Vault *fuzz_vault(void);
/* Stores an object as Torpor would, and replaces any object of that name. */
void fuzz_put(const char *kind, const char *name, Binary content);
