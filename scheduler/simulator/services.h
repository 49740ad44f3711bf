/* etcd as a server on the wire, and an object store in memory. */
#pragma once
#include "common/store/store.h"
#include "scheduler/simulator/world.h"

#define ETCD_ADDRESS "etcd"

typedef struct {
    int64_t etcd_back_at, store_back_at;
    Store *store;
} Services;

extern Services services;

void services_start(void);
/* An object, with no delay, or NULL. */
GBytes *services_peek(const char *key);
