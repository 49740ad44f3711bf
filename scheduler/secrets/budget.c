#include "scheduler/secrets/budget.h"

#include "common/base/text.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/retry.h"

#define ACCOUNT_DIGITS 48
#define PROOF_DIGITS 32
#define REMEMBERED_CHARGES 64
#define ATTEMPTS 100

/* Templates that give a secret the same period share the count, and each holds it against its own limit. */
char *budget_account(const Stored__Runner *runner, const Api__Credential *credential, Arena *arena)
{
    g_autofree char *digest = digest_hex(binary_from_string(
        arena_printf(arena, "%s/%" PRIu64 "/%s/%s", credential->secret, credential->budget->per_ms,
                     *runner->owner ? "" : runner->id, runner->owner)));
    return arena_printf(arena, "%.*s", ACCOUNT_DIGITS, digest);
}

char *budget_charge_token(const SchedulerContext *context, const char *tenant, const char *account,
                          const char *node, Arena *arena, GError **error)
{
    const Vault *vault = vaults_get(context->vaults, tenant, error);
    if (!vault)
        return NULL;
    const char *bare = arena_printf(arena, "%.*s", ACCOUNT_DIGITS, account);
    g_autofree char *proof = g_compute_hmac_for_string(G_CHECKSUM_SHA256, vault->key.secret, KEY_BYTES,
                                                       arena_printf(arena, "voucher/%s/%s", node, bare), -1);
    return arena_printf(arena, "%s.%.*s", bare, PROOF_DIGITS, proof);
}

/* If no period is running, the record has no lease and no tokens. */
static Stored__Spending *read_spending(const SchedulerContext *context, const char *key, int64_t *revision,
                                       Arena *arena, GError **error)
{
    Stored__Spending *spending =
        etcd_get_with_revision(context->etcd, key, &stored__spending__descriptor, revision, arena, error);
    if (!spending && !*error)
        return message_new(arena, &stored__spending__descriptor);
    if (spending && spending->end_time_us <= g_get_real_time()) {
        spending->tokens = 0;
        spending->lease = 0;
    }
    return spending;
}

uint64_t budget_left(const SchedulerContext *context, const char *tenant, const char *account,
                     const Api__Credential *credential, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    int64_t revision = 0;
    const Stored__Spending *spending =
        read_spending(context, key_named(arena, KEYS_BUDGETS, tenant, account), &revision, arena, error);
    if (!spending || spending->tokens < credential->budget->tokens)
        return spending ? credential->budget->tokens - spending->tokens : 0;
    g_autofree char *period = duration_format(credential->budget->per_ms),
                    *end = time_format(spending->end_time_us);
    return fail(error, ERR_EXHAUSTED, "the budget of %" PRIu64 " tokens per %s for \"%s\" is spent, until %s",
                credential->budget->tokens, period, credential->secret, end);
}

/* The lease only clears the record away, some time after its period. */
static gboolean begin_period(const SchedulerContext *context, Stored__Spending *spending,
                             const Cluster__ChargeRequest *charge, GError **error)
{
    spending->version = FORMAT_VERSION;
    spending->tenant = charge->tenant;
    spending->end_time_us = g_get_real_time() + (int64_t)charge->per_ms * 1000;
    return (spending->lease = etcd_lease_grant(context->etcd, (int64_t)charge->per_ms / 1000 + 600, error)) !=
           0;
}

typedef struct {
    const SchedulerContext *context;
    const Cluster__ChargeRequest *request;
} Charge;

static AttemptResult add_charge(void *arg, gboolean after_conflict, GError **error)
{
    const SchedulerContext *context = ((Charge *)arg)->context;
    const Cluster__ChargeRequest *charge = ((Charge *)arg)->request;
    g_autoptr(Arena) arena = arena_new();
    const char *key = key_named(arena, KEYS_BUDGETS, charge->tenant,
                                arena_printf(arena, "%.*s", ACCOUNT_DIGITS, charge->account));
    int64_t revision = 0;
    Stored__Spending *spending = read_spending(context, key, &revision, arena, error);
    if (!spending)
        return ATTEMPT_FAILED;
    uint64_t charges[REMEMBERED_CHARGES] = { charge->id };
    size_t count = 1;
    for (size_t i = 0; i < spending->n_charges; i++) {
        if (spending->charges[i] == charge->id)
            return ATTEMPT_DONE;
        if (count < REMEMBERED_CHARGES)
            charges[count++] = spending->charges[i];
    }
    if (!spending->lease && !begin_period(context, spending, charge, error))
        return ATTEMPT_FAILED;
    spending->charges = charges;
    spending->n_charges = count;
    spending->tokens += charge->tokens;
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, key, revision);
    txn_put(txn, key, spending, spending->lease);
    g_autoptr(GError) commit_error = NULL;
    txn_commit(txn, context->etcd, &commit_error);
    return attempt_result_of_commit(commit_error, error);
}

gboolean budget_charge(const SchedulerContext *context, const char *node,
                       const Cluster__ChargeRequest *charge, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *charge_token =
        name_check("tenant", charge->tenant, error)
            ? budget_charge_token(context, charge->tenant, charge->account, node, arena, error)
            : NULL;
    if (!charge_token || !secret_equals(charge_token, charge->account))
        return charge_token && fail(error, ERR_DENIED, "node %s was given no secret of that account", node);
    RetryPolicy policy = {
        .kind = "a budget of tenant", .name = charge->tenant, .max_attempts = ATTEMPTS, .backs_off = TRUE
    };
    return read_modify_write(policy, add_charge, &(Charge){ .context = context, .request = charge }, error);
}
