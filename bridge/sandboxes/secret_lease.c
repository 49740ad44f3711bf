#include "bridge/sandboxes/secret_lease.h"

#include "common/base/log.h"

/* This is long enough for a scheduler to renew an OAuth2 access token. */
#define FETCH_TIMEOUT_MS 20000
#define RETRY_MS 1000
#define CHARGE_TIMEOUT_MS 5000
#define CHARGE_GIVE_UP_MS (3600 * 1000L)
/* The assumed cost of a request, until the first one has been charged. */
#define GUESSED_TOKENS 10000

struct SecretLease {
    Arena *arena;
    Api__Credential *credential;
    uint32_t index;
    Rule host;
    gboolean is_revoked;

    Lock fetching;
    char *run_token;
    SecretText *value;
    char *account;
    int64_t fresh_until; /* After this, the secret is fetched again before it is used. */
    int64_t valid_until; /* Until this, it may still be used if no scheduler can be reached. */
    unsigned charges;    /* The number of charges that no scheduler has confirmed yet. */
    Cond charged;

    Lock queue; /* Requests queue on this lock while they wait for room in the budget. */
    uint64_t tokens_left, largest_charge;
    unsigned requests;
    Cond request_ended;
};

typedef struct {
    const Bridge *bridge;
    SecretLease *lease;
    Arena *arena;
    Cluster__ChargeRequest *request;
} Charge;

void secret_text_free(SecretText *secret)
{
    explicit_bzero(secret, strlen(secret));
    g_free(secret);
}

SecretLease *secret_lease_new(const Api__Credential *credential, uint32_t index, GError **error)
{
    Rule host;
    if (!rule_parse(credential->host, &host, error))
        return NULL;
    Arena *arena = arena_new();
    SecretLease *lease = g_rc_box_new(SecretLease);
    *lease = (SecretLease){
        .arena = arena, .credential = message_clone(arena, credential), .index = index, .host = host
    };
    return lease;
}

SecretLease *secret_lease_acquire(SecretLease *lease)
{
    return g_rc_box_acquire(lease);
}

static void secret_lease_clear(void *arg)
{
    SecretLease *lease = arg;
    secret_lease_wipe(lease);
    g_free(lease->account);
    arena_free(lease->arena);
}

void secret_lease_release(SecretLease *lease)
{
    g_rc_box_release_full(lease, secret_lease_clear);
}

const Api__Credential *secret_lease_credential(const SecretLease *lease)
{
    return lease->credential;
}

const Rule *secret_lease_host(const SecretLease *lease)
{
    return &lease->host;
}

void secret_lease_wipe(SecretLease *lease)
{
    g_clear_pointer(&lease->value, secret_text_free);
    g_clear_pointer(&lease->run_token, g_free);
}

void secret_lease_revoke(SecretLease *lease)
{
    lease->is_revoked = TRUE;
    secret_lease_wipe(lease);
}

gboolean secret_lease_is_revoked(const SecretLease *lease)
{
    return lease->is_revoked;
}

static gboolean await_charges(SecretLease *lease, int64_t deadline)
{
    while (lease->charges && cond_wait(&lease->charged, deadline))
        ;
    return !lease->charges;
}

static gboolean fetch_secret(const BridgeSandbox *sandbox, SecretLease *lease, const char *run_token,
                             GError **error)
{
    if (!await_charges(lease, deadline_in(CHARGE_TIMEOUT_MS)))
        return fail(error, ERR_UNAVAILABLE, "earlier tokens could not be charged to the budget yet");
    g_autoptr(Arena) arena = arena_new();
    Cluster__BorrowRequest request = CLUSTER__BORROW_REQUEST__INIT;
    request.instance = sandbox->description->instance;
    request.run_token = (char *)run_token;
    request.credential = lease->index;
    request.wanted = lease->credential;
    int64_t asked_at = g_get_monotonic_time();
    const Wire__Packet *answer = channel_ask(sandbox->bridge->agent, PACKET(BORROW, borrow, &request), NULL,
                                             FETCH_TIMEOUT_MS, arena, error);
    if (!answer || !coro_check(error))
        return FALSE;
    if (answer->body_case != BODY(LOAN))
        return fail(error, ERR_INTERNAL, "the node agent answered without a secret");
    const Cluster__SecretLease *granted = answer->loan;
    secret_lease_wipe(lease);
    g_free(lease->account);
    lease->run_token = g_strdup(run_token);
    lease->value = g_strdup(granted->value);
    lease->account = g_strdup(granted->account);
    lease->tokens_left = granted->tokens_left;
    lease->fresh_until = asked_at + (int64_t)granted->fresh_ms * 1000;
    lease->valid_until = asked_at + (int64_t)granted->valid_ms * 1000;
    explicit_bzero(granted->value, strlen(granted->value));
    return TRUE;
}

SecretText *secret_lease_get_secret(BridgeSandbox *sandbox, SecretLease *lease, const char *run_token,
                                    GError **error)
{
    /* The sandbox's token may be replaced while this call yields. */
    g_autofree char *token = g_strdup(run_token);
    g_autoptr(Held) held = lock_take(&lease->fetching);
    if (!coro_check(error))
        return NULL;
    if (lease->is_revoked) {
        error_set(error, ERR_UNAVAILABLE, "the runner's credentials have just changed; try again");
        return NULL;
    }
    if ((g_strcmp0(lease->run_token, token) == 0 && !deadline_passed(lease->fresh_until)) ||
        fetch_secret(sandbox, lease, token, error))
        return g_strdup(lease->value);
    if (g_strcmp0(lease->run_token, token) != 0 || coro_cancelled())
        return NULL;
    /* No scheduler can be reached. The cached secret is safe to use while the node's lease lasts, because
     * until then no other instance of the runner can have started. */
    if (error_is_transient(*error) && !deadline_passed(lease->valid_until)) {
        g_clear_error(error);
        lease->fresh_until = MIN(deadline_in(RETRY_MS), lease->valid_until);
        return g_strdup(lease->value);
    }
    secret_lease_wipe(lease);
    return NULL;
}

SecretText *secret_lease_begin_request(BridgeSandbox *sandbox, SecretLease *lease, const char *run_token,
                                       GError **error)
{
    if (!lease->credential->budget)
        return secret_lease_get_secret(sandbox, lease, run_token, error);
    g_autofree char *token = g_strdup(run_token);
    g_autoptr(Held) held = lock_take(&lease->queue);
    for (;;) {
        /* A request that ends during the next call may not be counted in the tokens_left that the call
         * fetches, so the count is read first. */
        unsigned requests = lease->requests;
        g_autoptr(SecretText) secret = secret_lease_get_secret(sandbox, lease, token, error);
        if (!secret)
            return NULL;
        if (requests * (lease->largest_charge ? lease->largest_charge : GUESSED_TOKENS) <
            lease->tokens_left) {
            lease->requests++;
            return g_steal_pointer(&secret);
        }
        if (lease->requests == requests)
            cond_wait(&lease->request_ended, FOREVER);
    }
}

void secret_lease_end_request(SecretLease *lease)
{
    if (!lease->credential->budget)
        return;
    lease->requests--;
    cond_broadcast(&lease->request_ended);
}

static void send_charge(void *arg)
{
    g_autofree Charge *charge = arg;
    for (int64_t deadline = deadline_in(CHARGE_GIVE_UP_MS), delay_ms = 20;;
         coro_back_off(&delay_ms, RETRY_MS)) {
        g_autoptr(GError) error = NULL;
        if (channel_ask(charge->bridge->agent, PACKET(CHARGE, charge, charge->request), NULL,
                        CHARGE_TIMEOUT_MS, charge->arena, &error))
            break;
        if (deadline_passed(deadline)) {
            log_error("%" G_GUINT64_FORMAT " tokens have not been charged: %s", charge->request->tokens,
                      error->message);
            break;
        }
    }
    charge->lease->charges--;
    cond_broadcast(&charge->lease->charged);
    secret_lease_release(charge->lease);
    arena_free(charge->arena);
}

void secret_lease_charge(BridgeSandbox *sandbox, SecretLease *lease, uint64_t tokens)
{
    const Api__Budget *budget = lease->credential->budget;
    if (!budget || !tokens)
        return;
    Cluster__ChargeRequest request = CLUSTER__CHARGE_REQUEST__INIT;
    request.tenant = sandbox->description->instance->tenant;
    request.account = lease->account;
    request.per_ms = budget->per_ms;
    request.tokens = tokens;
    request.id = (uint64_t)g_random_int() << 32 | g_random_int();
    Arena *arena = arena_new();
    Charge charge = { .bridge = sandbox->bridge,
                      .lease = secret_lease_acquire(lease),
                      .arena = arena,
                      .request = message_clone(arena, &request) };
    lease->charges++;
    lease->largest_charge = MAX(lease->largest_charge, tokens);
    coro_spawn(send_charge, g_memdup2(&charge, sizeof charge));
    await_charges(lease, deadline_in(RETRY_MS));
}
