/* Transactions: if all conditions hold, all writes are made. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct Txn Txn;

Txn *txn_new(void);
void txn_free(Txn *txn);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Txn, txn_free)

/* Requires that the key was last changed at that revision. Zero requires that the key does not exist. */
void txn_require(Txn *txn, const char *key, int64_t revision);
/* Requires that the key has been written at most this many times. Such a transaction is never grouped, so
 * many callers may write that key at once. */
void txn_require_writes_at_most(Txn *txn, const char *key, int64_t writes);
gboolean txn_has_condition_on(const Txn *txn, const char *key);
/* With a lease that is not zero, the key is deleted when the lease expires. */
void txn_put(Txn *txn, const char *key, const void *record, int64_t lease);
/* `to` is as in an EtcdRange. */
void txn_delete(Txn *txn, const char *from, const char *to);
/* Adds the conditions and writes of `other` to `txn`. */
void txn_include(Txn *txn, const Txn *other);
gboolean txn_has_writes(const Txn *txn);
/* Estimates how much the transaction's writes add to etcd's history. */
size_t txn_bytes(const Txn *txn);

/* Yields, and returns the revision that it made. ERR_ABORTED if a condition does not hold: then nothing was
 * written. After any other error, the writes may have been made, or may yet be. */
int64_t txn_commit(Txn *txn, Etcd *etcd, GError **error);
/* Like txn_commit(), but under load the transaction shares a request with others. Transactions that wait at
 * the same time must not write the same key. */
int64_t txn_commit_grouped(Txn *txn, Etcd *etcd, GError **error);
