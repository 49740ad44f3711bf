/* The secrets that the bridge holds for a guest: each borrowed from a scheduler against a run token, for
 * seconds. */
#pragma once
#include "bridge/guests/guest.h"

/* Counted. */
typedef struct Loans Loans;

Loans *loans_new(size_t credential_count);
void loans_release(Loans *loans);
void loans_forget(Loans *loans);

/* Wipes a string, and frees it. */
typedef char Secret;
void secret_free(Secret *secret);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Secret, secret_free)

/* Yields. The errors are those of the Borrow call. */
Secret *loan_take(Guest *guest, size_t credential, const char *run_token, GError **error);
/* The same for a request, which must then be ended. It also waits while the guest's other requests are likely
 * to spend what is left of the budget. */
Secret *loan_begin_request(Guest *guest, size_t credential, const char *run_token, GError **error);
void loan_end_request(Guest *guest, size_t credential);
/* Counts tokens against the credential's budget, if it has one. It yields for a moment, so that as a rule the
 * charge is recorded before the reply ends; in any case the guest borrows no more until it is. */
void loan_charge(Guest *guest, size_t credential, uint64_t tokens);
