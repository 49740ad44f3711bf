/* What an instance takes on the host's disk. No call yields. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Part of an instance. It is zeroed whenever the instance gets or loses an epoch. */
typedef struct {
    const Stored__Assignment *next_assignment; /* What is being provisioned, or NULL. */
    uint64_t least_bytes;   /* Its smallest size since space became tight, or zero if that is not known. */
    uint64_t cached_bytes;  /* The size of a cache. */
    int64_t cached_time_us; /* When a cache was last written, or zero until that has been looked up. */
} Footprint;

/* Measures a running instance. Returns how far it has grown beyond its smallest measurement. */
uint64_t footprint_measure_growth(Instance *instance);
/* Forgets the measurements so far. */
void footprint_forget_growth(Instance *instance);

/* Returns the footprint of an instance that is only a cache, with its size and its time filled in. */
const Footprint *footprint_of_cache(Instance *instance);

/* Adds the path of each code bundle that the instance needs to a set, which frees them. */
void footprint_mark_code(const Instance *instance, GHashTable *paths);
/* Adds the path of each image that the instance needs to a set, which frees them. */
void footprint_mark_images(const Instance *instance, GHashTable *paths);
