#include "scheduler/state/runners/receipts.h"

#include "common/loop/coro.h"

/* Receipts share a lease for a while, and it outlasts that by their life. After a failure, etcd may have
 * lost it: to a restore, or while this machine was suspended. */
int64_t receipts_lease(SchedulerContext *context, gboolean is_brief, GError **error)
{
    int64_t use_s = is_brief ? 60 : 3600, life_s = is_brief ? 600 : 24 * 3600;
    ReceiptLease *shared = &context->receipt_leases[is_brief];
    if (deadline_passed(shared->used_until) || shared->failures_before != etcd_failures(context->etcd)) {
        int64_t deadline = deadline_in(use_s * 1000);
        int64_t lease = etcd_lease_grant(context->etcd, use_s + life_s, error);
        if (!lease)
            return 0;
        *shared = (ReceiptLease){ .id = lease,
                                  .used_until = deadline,
                                  .failures_before = etcd_failures(context->etcd) };
    }
    return shared->id;
}

static char *key_of(const RunnerChange *change, const Claim *claim)
{
    g_autofree char *digest = digest_hex(binary_from_string(claim->key));
    return arena_printf(change->arena, "%s%s-%s", key_folder(change->arena, KEYS_RECEIPTS, &change->runner),
                        claim->what, digest);
}

gboolean receipt_find(const RunnerChange *change, const Claim *claim, const Stored__Receipt **found,
                      GError **error)
{
    *found = *claim->key ? etcd_get(change->context->etcd, key_of(change, claim),
                                    &stored__receipt__descriptor, change->arena, error)
                         : NULL;
    if (!*found)
        return !*error;
    Digest digest = digest_of(claim->data.data, claim->data.len);
    return digest_equals(&digest, (*found)->data_sha256) ||
           fail(error, ERR_EXISTS, "this key was used for %s %" PRIu64 ", which has other data", claim->what,
                (*found)->number);
}

gboolean receipt_add(RunnerChange *change, const Claim *claim, uint64_t number, uint64_t from_seq,
                     GError **error)
{
    int64_t lease = *claim->key ? receipts_lease(change->context, claim->is_brief != FALSE, error) : 0;
    if (!lease)
        return !*error;
    Digest digest = digest_of(claim->data.data, claim->data.len);
    Stored__Receipt receipt = STORED__RECEIPT__INIT;
    receipt.version = FORMAT_VERSION;
    receipt.tenant = change->runner.tenant;
    receipt.number = number;
    receipt.from_seq = from_seq;
    receipt.data_sha256 = (Binary){ SHA256_BYTES, digest.bytes };
    const char *key = key_of(change, claim);
    txn_require(change->txn, key, 0);
    txn_put(change->txn, key, &receipt, lease);
    return TRUE;
}
