/* The way to etcd, which replaces common/http at link time, and an object store in memory. */
#pragma once
#include "common/store/store.h"
#include "scheduler/simulator/world.h"

typedef struct {
    int64_t etcd_back_at, store_back_at;
    Store *store;
} Services;

extern Services services;

void services_start(void);
/* An object, with no delay, or NULL. */
GBytes *services_peek(const char *key);
