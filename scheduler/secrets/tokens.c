#include "scheduler/secrets/tokens.h"

#include "common/crypto/jwt.h"
#include "scheduler/core/allowance.h"

#define RUN_TOKEN_TYPE "torpor-run+jwt"

static char *sign(const SchedulerContext *context, const Stored__Runner *runner, const char *type,
                  const char *audience, int64_t life_ms, Arena *arena)
{
    json_int_t now_ms = g_get_real_time() / 1000;
    char *token = jwt_sign(
        context->signing_key, type,
        json_pack("{ss ss ss sI sI ss ss ss ss ss sI}", "iss", "torpor", "aud", audience, "sub", runner->id,
                  "iat", now_ms / 1000, "exp", (now_ms + life_ms + 999) / 1000, "region",
                  context->config->region, "tenant", runner->tenant, "owner", runner->owner, "template",
                  runner->spec->name, "runner", runner->name, "epoch", (json_int_t)runner->epoch));
    return arena_take(arena, token);
}

Cluster__Grant *token_grant(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena)
{
    Cluster__Grant *grant = message_new(arena, &cluster__grant__descriptor);
    grant->egress = runner->spec->egress;
    grant->n_egress = runner->spec->n_egress;
    grant->egress_version = runner->egress_version;
    grant->credentials = allowance_changed_credentials(runner);
    if (allowance_spec(runner, arena)->n_credentials) {
        grant->run_token_ms = context->config->run_token_ttl_ms;
        grant->run_token =
            sign(context, runner, RUN_TOKEN_TYPE, RUN_TOKEN_AUDIENCE, (int64_t)grant->run_token_ms, arena);
    }
    return grant;
}

gboolean token_check(const SchedulerContext *context, const Stored__Runner *runner, const char *token,
                     int64_t *left_ms, GError **error)
{
    g_autoptr(json_t) claims = jwt_open(context->signing_key, RUN_TOKEN_TYPE, token);
    const char *id = NULL;
    json_int_t epoch = 0, expiry_s = 0;
    if (json_unpack(claims, "{ss sI sI}", "sub", &id, "epoch", &epoch, "exp", &expiry_s) != 0)
        return fail(error, ERR_UNAUTHENTICATED, "the run token is not one that this cluster has signed");
    if (!g_str_equal(id, runner->id))
        return fail(error, ERR_UNAUTHENTICATED, "the run token is another runner's");
    if ((uint64_t)epoch != runner->epoch)
        return fail(error, ERR_UNAUTHENTICATED,
                    "the run token is of an earlier epoch; read $TORPOR_TOKEN_FILE again");
    *left_ms = expiry_s * 1000 - g_get_real_time() / 1000;
    return *left_ms > 0 ||
           fail(error, ERR_UNAUTHENTICATED, "the run token has expired; read $TORPOR_TOKEN_FILE again");
}

char *token_for_audience(const SchedulerContext *context, const Stored__Runner *runner, const char *audience,
                         Arena *arena)
{
    return sign(context, runner, "JWT", audience, IDENTITY_TOKEN_MS, arena);
}
