/* Keeps etcd within its quota. It measures etcd's file, compacts the history when that has grown, defragments
 * a member whose file nears the quota, and clears the NOSPACE alarm. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct Upkeep Upkeep;

typedef struct {
    int64_t quota_bytes; /* This is etcd's default until the real quota is known. */
    int64_t file_bytes;  /* etcd compares this with the quota. Only defragmentation lowers it. */
    int64_t used_bytes;  /* The part of the file that has records or history. */
    /* An estimate of the records alone: the lowest `used_bytes` since the last compaction here. */
    int64_t record_bytes;
    gboolean is_full; /* etcd refuses writes. */
} EtcdSpace;

/* The upkeep lives as long as the process. A scheduler defragments only while *is_elected is set, or if etcd
 * stays full, because then no scheduler can be elected. */
Upkeep *upkeep_start(Etcd *etcd, const gboolean *is_elected);
/* Returns the last measurement. One is taken every few seconds, and more often while this process writes
 * much. */
EtcdSpace upkeep_space(const Upkeep *upkeep);
/* Reports that a caller lacks space, so that the space which deletions have freed is reclaimed soon. */
void upkeep_hurry(Upkeep *upkeep);
/* Yields, for a bounded time, while etcd is full and defragmentation may still help. FALSE if it stays full.
 */
gboolean upkeep_await_space(Upkeep *upkeep);
/* Whether etcd is full although it has been compacted and defragmented. */
gboolean upkeep_is_stuck_full(const Upkeep *upkeep);
/* Reports that keys have been deleted from a full etcd, so that another defragmentation may help. */
void upkeep_try_again(Upkeep *upkeep);
