/* The secrets that the bridge holds for a sandbox. The bridge gets each from a scheduler by showing a run
 * token, and may keep it only for seconds. */
#pragma once
#include "bridge/guests/guest.h"

/* One credential of a sandbox, with its secret while the bridge holds that. Reference counted. */
typedef struct Loan Loan;

/* `index` is the credential's position among those that the sandbox started with, or NO_INDEX for a
 * credential that was granted later. */
#define NO_INDEX UINT32_MAX
Loan *loan_new(const Api__Credential *credential, uint32_t index, GError **error);
Loan *loan_acquire(Loan *loan);
void loan_release(Loan *loan);

const Api__Credential *loan_credential(const Loan *loan);
const Rule *loan_host(const Loan *loan);

/* Wipes the secret. It is fetched again when it is next needed. */
void loan_forget(Loan *loan);
/* Wipes the secret permanently, because the credential has been removed or narrowed. */
void loan_withdraw(Loan *loan);
gboolean loan_is_withdrawn(const Loan *loan);

/* A string that is wiped when it is freed. */
typedef char Secret;
void secret_free(Secret *secret);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Secret, secret_free)

/* Returns a copy of the secret, and fetches it first unless a fresh one is cached. Yields. The errors are
 * those of the scheduler's Borrow RPC. */
Secret *loan_take(Guest *guest, Loan *loan, const char *run_token, GError **error);
/* Returns the secret for one request, like secret_lease_get_secret(). It first waits while the requests in
 * flight are likely to spend the rest of the budget. After a success, call secret_lease_end_request(). */
Secret *loan_begin_request(Guest *guest, Loan *loan, const char *run_token, GError **error);
void loan_end_request(Loan *loan);
/* Counts tokens against the credential's budget, if it has one. It yields for up to a second, so that the
 * charge is usually recorded before the reply ends. The secret is not fetched again until the charge is
 * recorded. */
void loan_charge(Guest *guest, Loan *loan, uint64_t tokens);
