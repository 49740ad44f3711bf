/* A simulated etcd on the simulated network, and an object store in memory. */
#pragma once
#include "common/store/store.h"
#include "scheduler/simulator/world.h"

#define ETCD_ADDRESS "etcd"

typedef struct {
    int64_t etcd_back_at, store_back_at;
    int64_t etcd_right_at; /* Until this time, etcd has the wrong data. */
    Store *store;
} Services;

extern Services services;

void services_start(void);
/* Takes etcd to its quota. It then refuses transactions and leases until the schedulers have defragmented it,
 * which helps only after `end`, and have cleared its alarm. */
void services_fill_etcd(int64_t end);
/* Restarts etcd on an empty data folder or an older copy, and at `end` on its own data again. The observer
 * does not see the wrong etcd, so anything that relies on it violates an invariant. Returns FALSE if etcd has
 * another fault. */
gboolean services_replace_etcd(gboolean is_empty, int64_t end);
/* Returns an object without a simulated delay, or NULL. */
GBytes *services_peek(const char *key);
