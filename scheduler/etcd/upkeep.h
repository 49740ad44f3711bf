/* Keeps etcd within its quota. It measures etcd's file, compacts the history when that has grown, defragments
 * a member whose file nears the quota, and clears the NOSPACE alarm. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct Upkeep Upkeep;

typedef struct {
    int64_t quota_bytes;  /* etcd's default, until it has been learnt. */
    int64_t file_bytes;   /* This is what etcd holds against the quota. Only defragmentation lowers it. */
    int64_t used_bytes;   /* The part of the file that has records or history. */
    int64_t record_bytes; /* The least that has been used since the last compaction by size. */
    gboolean is_full;     /* etcd refuses writes. */
} EtcdSpace;

/* It lives as long as the process. Only a scheduler for which *is_elected is set defragments, unless etcd
 * stays full: then nobody can be elected. */
Upkeep *upkeep_start(Etcd *etcd, const gboolean *is_elected);
/* As last measured. That is every few seconds, and sooner while this process writes much. */
EtcdSpace upkeep_space(const Upkeep *upkeep);
/* Says that somebody lacks room, so that the room which deletions have freed is found soon. */
void upkeep_hurry(Upkeep *upkeep);
/* Yields, for a bounded time, while etcd is full and defragmentation may still help. FALSE if it stays full.
 */
gboolean upkeep_await_room(Upkeep *upkeep);
/* Whether etcd is full although it has been compacted and defragmented. */
gboolean upkeep_is_hopeless(const Upkeep *upkeep);
/* Says that keys have been deleted from a full etcd, so that another defragmentation may help. */
void upkeep_try_again(Upkeep *upkeep);
