#include "scheduler/secrets/secret_lease.h"

#include "common/policy/credential.h"
#include "common/policy/terms.h"
#include "scheduler/core/allowance.h"
#include "scheduler/secrets/budget.h"
#include "scheduler/secrets/oauth.h"
#include "scheduler/secrets/tokens.h"

/* How soon a rotation or a deletion is seen. */
#define FRESH_MS 1500
#define RENEWAL_TIMEOUT_MS 13000

static gboolean open_fresh(SchedulerContext *context, const Stored__Runner *runner,
                           const Api__Credential *credential, OpenSecret *secret, Arena *arena,
                           GError **error)
{
    const char *owner = g_str_equal(credential->scope, CREDENTIAL_SCOPE_OWNER) ? runner->owner : "";
    for (int64_t deadline = deadline_in(RENEWAL_TIMEOUT_MS), delay_ms = 10;; coro_back_off(&delay_ms, 250)) {
        if (!coro_check(error) ||
            !secret_open(context, runner->tenant, credential->secret, owner, secret, arena, error))
            return FALSE;
        if (!secret->content->oauth2 || oauth_freshen(context, secret, arena, error))
            return TRUE;
        if (!error_is(*error, ERR_ABORTED))
            return FALSE;
        if (deadline_passed(deadline)) {
            error_recode(error, ERR_UNAVAILABLE);
            return FALSE;
        }
        g_clear_error(error);
    }
}

/* The bridge checks requests against the credential that it knows. So it gets the secret only while the
 * runner has a credential that allows at least as much. */
static const Api__Credential *find_credential(const Stored__Runner *runner,
                                              const Cluster__BorrowRequest *request, Arena *arena,
                                              GError **error)
{
    const Api__Credential *wanted = request->wanted;
    if (!wanted && request->credential < runner->spec->n_credentials)
        wanted = runner->spec->credentials[request->credential];
    const Api__Template *spec = allowance_spec(runner, arena);
    if (wanted && terms_are_included(wanted, spec->credentials, spec->n_credentials))
        return wanted;
    /* A bridge that names its credential is about to get the new ones. */
    if (request->wanted && allowance_changed_credentials(runner))
        error_set(error, ERR_UNAVAILABLE, "the runner's credentials have just changed; try again");
    else if (allowance_changed_credentials(runner))
        error_set(error, ERR_NOT_FOUND, "the template has removed or narrowed this credential");
    else
        error_set(error, ERR_DENIED, "the runner has no such credential");
    return NULL;
}

Cluster__SecretLease *secret_lease_issue(SchedulerContext *context, const Stored__Runner *runner,
                                         const Cluster__BorrowRequest *request, Arena *arena, GError **error)
{
    int64_t valid_ms = 0;
    if (!token_check(context, runner, request->run_token, &valid_ms, error))
        return NULL;
    const Api__Credential *credential = find_credential(runner, request, arena, error);
    if (!credential)
        return NULL;
    Cluster__SecretLease *lease = message_new(arena, &cluster__secret_lease__descriptor);
    if (credential->budget) {
        lease->account = budget_account(runner, credential, arena);
        valid_ms = 0; /* Other runners draw on the budget too, so the bridge asks for each request. */
    }
    OpenSecret secret;
    if ((credential->budget &&
         !(lease->tokens_left = budget_left(context, runner->tenant, lease->account, credential, error))) ||
        !open_fresh(context, runner, credential, &secret, arena, error))
        return NULL;
    if (credential->budget && !(lease->account = budget_charge_token(context, runner->tenant, lease->account,
                                                                     runner->node, arena, error)))
        return NULL;
    lease->value = secret.content->value;
    if (*secret.record->secret->audience) {
        lease->value = token_for_audience(context, runner, secret.record->secret->audience, arena);
        valid_ms = MIN(valid_ms, IDENTITY_TOKEN_MS / 2);
    }
    if (secret.content->oauth2)
        valid_ms = CLAMP((secret.content->expire_time_us - g_get_real_time()) / 1000 * 3 / 4, 0, valid_ms);
    lease->valid_ms = valid_ms;
    lease->fresh_ms = MIN(valid_ms, FRESH_MS);
    return lease;
}
