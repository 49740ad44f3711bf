/* Sees every write to etcd, every deletion from the store and everything that a runner does, and ends the run
 * at the first step that breaks a promise. */
#pragma once
#include "scheduler/etcd/etcd.h"
#include "scheduler/simulator/machine.h"

/* The one event with which a runner acknowledges an input. */
typedef struct {
    uint64_t epoch, input, is_synced;
} Mark;

Mark mark_read(Binary data);

/* `machines` is by name. */
void observer_start(GHashTable *machines);

void observer_see_changes(const EtcdPair *changes, size_t count);
void observer_see_deletion(const char *key);
void observer_see_start(const Cluster__Instance *instance, const Cluster__Live *live, uint64_t replayed,
                        uint64_t on_disk);
void observer_see_work(const Cluster__Instance *instance);
void observer_see_receipt(const char *runner_id, uint64_t input, const char *data);
/* An event as a reader of the log gets it. */
void observer_see_event(const char *runner_id, const Api__Event *event);

/* What has yet to come to rest, or NULL. The result is to be freed. */
char *observer_find_unrest(void);
uint64_t observer_last_seq(const char *runner_id);
