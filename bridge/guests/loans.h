/* The secrets that the bridge holds for a guest: each borrowed from a scheduler against a run token, for
 * seconds. */
#pragma once
#include "bridge/guests/guest.h"

/* One credential of a guest, with its secret while that is borrowed. Counted. */
typedef struct Loan Loan;

/* `index` is the credential's place among those that the guest has started with, or else NO_INDEX. */
#define NO_INDEX UINT32_MAX
Loan *loan_new(const Api__Credential *credential, uint32_t index, GError **error);
Loan *loan_acquire(Loan *loan);
void loan_release(Loan *loan);

const Api__Credential *loan_credential(const Loan *loan);
const Rule *loan_host(const Loan *loan);

/* Wipes the secret. It is borrowed again when it is next needed. */
void loan_forget(Loan *loan);
/* Wipes the secret for good, since the guest's credentials no longer allow all that this one does. */
void loan_withdraw(Loan *loan);
gboolean loan_is_withdrawn(const Loan *loan);

/* Wipes a string, and frees it. */
typedef char Secret;
void secret_free(Secret *secret);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Secret, secret_free)

/* Yields. The errors are those of the Borrow call. */
Secret *loan_take(Guest *guest, Loan *loan, const char *run_token, GError **error);
/* The same for a request, which must then be ended. It also waits while the guest's other requests are likely
 * to spend what is left of the budget. */
Secret *loan_begin_request(Guest *guest, Loan *loan, const char *run_token, GError **error);
void loan_end_request(Loan *loan);
/* Counts tokens against the credential's budget, if it has one. It yields for a moment, so that as a rule the
 * charge is recorded before the reply ends; in any case the guest borrows no more until it is. */
void loan_charge(Guest *guest, Loan *loan, uint64_t tokens);
