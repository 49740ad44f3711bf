/* What Torpor uses of etcd, in memory: revisions, transactions, leases, watches and compaction. */
#pragma once
#include "common/base/json.h"
#include "scheduler/etcd/etcd.h"

/* Answers a request of the JSON gateway. A refusal has "error". */
json_t *database_answer(const char *path, const json_t *request);
/* The line that a new watch begins with, or NULL. */
json_t *database_catch_up(const json_t *request);
/* The line that tells a watch of the changes, or NULL if none concerns it. */
json_t *database_tell(const json_t *request, const EtcdPair *changes, size_t count);

/* Is called with the changes of each revision. The value of a deleted key is empty. */
typedef void (*ChangesFunc)(const EtcdPair *changes, size_t count);
void database_start(ChangesFunc changed);
/* For after an outage, as a new leader does. */
void database_extend_leases(void);
void database_expire_leases(void);
/* Of the keys under a prefix, and of all their versions that are not compacted. */
size_t database_count(const char *prefix, size_t *versions);
