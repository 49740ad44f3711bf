/* What Torpor uses of etcd, in memory: revisions, transactions, leases, watches and compaction. */
#pragma once
#include "etcd/v3/etcd.pb-c.h"
#include "scheduler/etcd/etcd.h"

/* What etcd answers to a read of history that it has dropped. */
#define DATABASE_COMPACTED ((ErrorCode)11)

/* The results are in the arena. */
Etcd__TxnResponse *database_transact(const Etcd__TxnRequest *request, Arena *arena, GError **error);
Etcd__Header *database_header(Arena *arena);
Etcd__LeaseTerms *database_grant(const Etcd__GrantRequest *request, Arena *arena);
Etcd__LeaseTerms *database_renew(const Etcd__RenewRequest *request, Arena *arena);
Etcd__Unread *database_compact(const Etcd__CompactRequest *request, Arena *arena, GError **error);
/* What a new watch begins with, or NULL. */
Etcd__WatchResponse *database_catch_up(const Etcd__WatchStart *watch, Arena *arena);
/* What tells a watch of the changes, or NULL if none concerns it. */
Etcd__WatchResponse *database_tell(const Etcd__WatchStart *watch, const EtcdPair *changes, size_t count,
                                   Arena *arena);

/* Is called with the changes of each revision. The value of a deleted key is empty. */
typedef void (*ChangesFunc)(const EtcdPair *changes, size_t count);
void database_start(ChangesFunc changed);
/* For after an outage, as a new leader does. */
void database_extend_leases(void);
void database_expire_leases(void);
/* Of the keys under a prefix, and of all their versions that are not compacted. */
size_t database_count(const char *prefix, size_t *versions);
/* Until it is put back, the database is empty, or else what is left of it as it was at half its revision. */
void database_replace(gboolean is_empty, ChangesFunc changed);
void database_put_back(void);
