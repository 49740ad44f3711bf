/* Transactions: if all conditions hold, all writes are made. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct Txn Txn;

Txn *txn_new(void);
void txn_free(Txn *txn);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Txn, txn_free)

/* The key was last changed at that revision. Zero means that it does not exist. */
void txn_require(Txn *txn, const char *key, int64_t revision);
/* The key has been put at most so many times; see EtcdPair. Such a transaction is never grouped, so many may
 * write that key at once. */
void txn_require_writes_at_most(Txn *txn, const char *key, int64_t writes);
gboolean txn_has_condition_on(const Txn *txn, const char *key);
/* With a lease that is not zero, the key is deleted when the lease expires. */
void txn_put(Txn *txn, const char *key, const void *record, int64_t lease);
/* `to` is as in an EtcdRange. */
void txn_delete(Txn *txn, const char *from, const char *to);
/* Adds the conditions and writes of another. */
void txn_include(Txn *txn, const Txn *other);
gboolean txn_has_writes(const Txn *txn);
/* About what its writes add to etcd's history. */
size_t txn_bytes(const Txn *txn);

/* Yields, and returns the revision that it made. ERR_ABORTED if a condition does not hold: then nothing was
 * written. After any other error, the writes may have been made, or may yet be. */
int64_t txn_commit(Txn *txn, Etcd *etcd, GError **error);
/* The same, but under load it shares a request with others. No two that wait may write the same key. */
int64_t txn_commit_grouped(Txn *txn, Etcd *etcd, GError **error);
