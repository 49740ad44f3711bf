#include "bridge/guests/loans.h"

#include "common/base/log.h"

/* This is long enough for a scheduler to renew an OAuth2 access token. */
#define BORROW_TIMEOUT_MS 20000
#define RETRY_MS 1000
#define CHARGE_TIMEOUT_MS 5000
#define CHARGE_PATIENCE_MS (3600 * 1000L)
/* The assumed cost of a request, until the first one has been charged. */
#define GUESSED_TOKENS 10000

struct Loan {
    Arena *arena;
    Api__Credential *credential;
    uint32_t index;
    Rule host;
    gboolean is_withdrawn;

    Lock turn;
    char *run_token;
    Secret *value;
    char *account;
    int64_t fresh_until, valid_until;
    unsigned charges; /* The number of charges that no scheduler has confirmed yet. */
    Cond charged;

    Lock queue; /* Requests queue on this lock while they wait for room in the budget. */
    uint64_t tokens_left, largest_charge;
    unsigned requests;
    Cond request_ended;
};

typedef struct {
    const Bridge *bridge;
    Loan *loan;
    Arena *arena;
    Cluster__ChargeRequest *request;
} Charge;

void secret_free(Secret *secret)
{
    explicit_bzero(secret, strlen(secret));
    g_free(secret);
}

Loan *loan_new(const Api__Credential *credential, uint32_t index, GError **error)
{
    Rule host;
    if (!rule_parse(credential->host, &host, error))
        return NULL;
    Arena *arena = arena_new();
    Loan *loan = g_rc_box_new(Loan);
    *loan = (Loan){
        .arena = arena, .credential = message_clone(arena, credential), .index = index, .host = host
    };
    return loan;
}

Loan *loan_acquire(Loan *loan)
{
    return g_rc_box_acquire(loan);
}

static void loan_clear(void *arg)
{
    Loan *loan = arg;
    loan_forget(loan);
    g_free(loan->account);
    arena_free(loan->arena);
}

void loan_release(Loan *loan)
{
    g_rc_box_release_full(loan, loan_clear);
}

const Api__Credential *loan_credential(const Loan *loan)
{
    return loan->credential;
}

const Rule *loan_host(const Loan *loan)
{
    return &loan->host;
}

void loan_forget(Loan *loan)
{
    g_clear_pointer(&loan->value, secret_free);
    g_clear_pointer(&loan->run_token, g_free);
}

void loan_withdraw(Loan *loan)
{
    loan->is_withdrawn = TRUE;
    loan_forget(loan);
}

gboolean loan_is_withdrawn(const Loan *loan)
{
    return loan->is_withdrawn;
}

static gboolean await_charges(Loan *loan, int64_t deadline)
{
    while (loan->charges && cond_wait(&loan->charged, deadline))
        ;
    return !loan->charges;
}

static gboolean borrow(const Guest *guest, Loan *loan, const char *run_token, GError **error)
{
    if (!await_charges(loan, deadline_in(CHARGE_TIMEOUT_MS)))
        return fail(error, ERR_UNAVAILABLE, "earlier tokens could not be charged to the budget yet");
    g_autoptr(Arena) arena = arena_new();
    Cluster__BorrowRequest request = CLUSTER__BORROW_REQUEST__INIT;
    request.instance = guest->about->instance;
    request.run_token = (char *)run_token;
    request.credential = loan->index;
    request.wanted = loan->credential;
    int64_t asked_at = g_get_monotonic_time();
    const Wire__Packet *answer = channel_ask(guest->bridge->agent, PACKET(BORROW, borrow, &request), NULL,
                                             BORROW_TIMEOUT_MS, arena, error);
    if (!answer || !coro_check(error))
        return FALSE;
    if (answer->body_case != BODY(LOAN))
        return fail(error, ERR_INTERNAL, "the agent has sent no loan");
    const Cluster__Loan *lent = answer->loan;
    loan_forget(loan);
    g_free(loan->account);
    loan->run_token = g_strdup(run_token);
    loan->value = g_strdup(lent->value);
    loan->account = g_strdup(lent->account);
    loan->tokens_left = lent->tokens_left;
    loan->fresh_until = asked_at + (int64_t)lent->fresh_ms * 1000;
    loan->valid_until = asked_at + (int64_t)lent->valid_ms * 1000;
    explicit_bzero(lent->value, strlen(lent->value));
    return TRUE;
}

Secret *loan_take(Guest *guest, Loan *loan, const char *run_token, GError **error)
{
    /* The sandbox's token may be replaced while this call yields. */
    g_autofree char *token = g_strdup(run_token);
    g_autoptr(Held) turn = lock_take(&loan->turn);
    if (!coro_check(error))
        return NULL;
    if (loan->is_withdrawn) {
        error_set(error, ERR_UNAVAILABLE, "the runner's credentials have just changed; try again");
        return NULL;
    }
    if ((g_strcmp0(loan->run_token, token) == 0 && !deadline_passed(loan->fresh_until)) ||
        borrow(guest, loan, token, error))
        return g_strdup(loan->value);
    if (g_strcmp0(loan->run_token, token) != 0 || coro_cancelled())
        return NULL;
    /* No scheduler can be reached. The cached secret is safe to use while the node's lease lasts, because
     * until then no other instance of the runner can have started. */
    if (error_is_transient(*error) && !deadline_passed(loan->valid_until)) {
        g_clear_error(error);
        loan->fresh_until = MIN(deadline_in(RETRY_MS), loan->valid_until);
        return g_strdup(loan->value);
    }
    loan_forget(loan);
    return NULL;
}

Secret *loan_begin_request(Guest *guest, Loan *loan, const char *run_token, GError **error)
{
    if (!loan->credential->budget)
        return loan_take(guest, loan, run_token, error);
    g_autofree char *token = g_strdup(run_token);
    g_autoptr(Held) place = lock_take(&loan->queue);
    for (;;) {
        /* A request that ends during the next call may not be counted in the tokens_left that the call
         * fetches, so the count is read first. */
        unsigned requests = loan->requests;
        g_autoptr(Secret) secret = loan_take(guest, loan, token, error);
        if (!secret)
            return NULL;
        if (requests * (loan->largest_charge ? loan->largest_charge : GUESSED_TOKENS) < loan->tokens_left) {
            loan->requests++;
            return g_steal_pointer(&secret);
        }
        if (loan->requests == requests)
            cond_wait(&loan->request_ended, FOREVER);
    }
}

void loan_end_request(Loan *loan)
{
    if (!loan->credential->budget)
        return;
    loan->requests--;
    cond_broadcast(&loan->request_ended);
}

static void send_charge(void *arg)
{
    g_autofree Charge *charge = arg;
    for (int64_t deadline = deadline_in(CHARGE_PATIENCE_MS), delay_ms = 20;;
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
    charge->loan->charges--;
    cond_broadcast(&charge->loan->charged);
    loan_release(charge->loan);
    arena_free(charge->arena);
}

void loan_charge(Guest *guest, Loan *loan, uint64_t tokens)
{
    const Api__Budget *budget = loan->credential->budget;
    if (!budget || !tokens)
        return;
    Cluster__ChargeRequest request = CLUSTER__CHARGE_REQUEST__INIT;
    request.tenant = guest->about->instance->tenant;
    request.account = loan->account;
    request.per_ms = budget->per_ms;
    request.tokens = tokens;
    request.id = (uint64_t)g_random_int() << 32 | g_random_int();
    Arena *arena = arena_new();
    Charge charge = { guest->bridge, loan_acquire(loan), arena, message_clone(arena, &request) };
    loan->charges++;
    loan->largest_charge = MAX(loan->largest_charge, tokens);
    coro_spawn(send_charge, g_memdup2(&charge, sizeof charge));
    await_charges(loan, deadline_in(RETRY_MS));
}
