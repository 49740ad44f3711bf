/* The secrets that the bridge holds for a sandbox. The bridge gets each from a scheduler by showing a run
 * token, and may keep it only for seconds. */
#pragma once
#include "bridge/sandboxes/sandbox.h"

/* One credential of a sandbox, with its secret while the bridge holds that. Reference counted. */
typedef struct SecretLease SecretLease;

/* `index` is the credential's position among those that the sandbox started with, or NO_INDEX for a
 * credential that was granted later. */
#define NO_INDEX UINT32_MAX
SecretLease *secret_lease_new(const Api__Credential *credential, uint32_t index, GError **error);
SecretLease *secret_lease_acquire(SecretLease *lease);
void secret_lease_release(SecretLease *lease);

const Api__Credential *secret_lease_credential(const SecretLease *lease);
const Rule *secret_lease_host(const SecretLease *lease);

/* Wipes the secret. It is fetched again when it is next needed. */
void secret_lease_wipe(SecretLease *lease);
/* Wipes the secret permanently, because the credential has been removed or narrowed. */
void secret_lease_revoke(SecretLease *lease);
gboolean secret_lease_is_revoked(const SecretLease *lease);

/* A string that is wiped when it is freed. */
typedef char SecretText;
void secret_text_free(SecretText *secret);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SecretText, secret_text_free)

/* Returns a copy of the secret, and fetches it first unless a fresh one is cached. Yields. The errors are
 * those of the scheduler's Borrow RPC. */
SecretText *secret_lease_get_secret(BridgeSandbox *sandbox, SecretLease *lease, const char *run_token,
                                    GError **error);
/* Returns the secret for one request, like secret_lease_get_secret(). It first waits while the requests in
 * flight are likely to spend the rest of the budget. After a success, call secret_lease_end_request(). */
SecretText *secret_lease_begin_request(BridgeSandbox *sandbox, SecretLease *lease, const char *run_token,
                                       GError **error);
/* Wakes the requests that wait for this one's cost to be known. */
void secret_lease_end_request(SecretLease *lease);
/* Counts tokens against the credential's budget, if it has one. It yields for up to a second, so that the
 * charge is usually recorded before the reply ends. The secret is not fetched again until the charge is
 * recorded. */
void secret_lease_charge(BridgeSandbox *sandbox, SecretLease *lease, uint64_t tokens);
