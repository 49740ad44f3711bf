#include "scheduler/state/tenants/api_tokens.h"

#include "common/base/text.h"
#include "common/loop/coro.h"
#include "scheduler/core/rights.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/tenants/access.h"

#define PREFIX "torpor_"
#define ID_BYTES 8
#define SECRET_BYTES 32
#define USUAL_TTL_MS (90 * 86400000ULL)
#define LIMIT_TOKENS 10000
/* For this long after a token expires, its user is told so. */
#define KEPT_EXPIRED_US G_TIME_SPAN_DAY
/* Another scheduler may have issued it a moment ago. */
#define WATCH_LAG_MS 200

/* NULL unless the text has the form of a token. */
static char *id_of(const char *value, Arena *arena)
{
    const char *id = g_str_has_prefix(value, PREFIX) ? value + strlen(PREFIX) : "";
    return strcspn(id, "_") == 2UL * ID_BYTES ? arena_printf(arena, "%.*s", 2 * ID_BYTES, id) : NULL;
}

static const Stored__Token *look_up(const SchedulerContext *context, const char *id)
{
    if (!access_token(context->access, id))
        coro_sleep(WATCH_LAG_MS);
    return access_token(context->access, id);
}

static gboolean check_time(const Api__Token *token, GError **error)
{
    if (!token->expire_time_us || token->expire_time_us > g_get_real_time())
        return TRUE;
    g_autofree char *time = time_format(token->expire_time_us);
    return fail(error, ERR_UNAUTHENTICATED, "the token has expired, at %s", time);
}

Api__Token *api_token_check(const SchedulerContext *context, const char *value, Arena *arena, GError **error)
{
    const char *id = id_of(value, arena);
    const Stored__Token *record = id ? look_up(context, id) : NULL;
    Digest digest = digest_of(value, strlen(value));
    if (record && digest_equals(&digest, record->sha256))
        return check_time(record->token, error) ? message_clone(arena, record->token) : NULL;
    error_set(error, ERR_UNAUTHENTICATED,
              *value ? "the token is not valid for this cluster"
                     : "the call has no \"authorization: Bearer TOKEN\"");
    return NULL;
}

gboolean api_token_check_again(const SchedulerContext *context, const char *id, GError **error)
{
    const Stored__Token *record = access_token(context->access, id);
    return record ? check_time(record->token, error)
                  : fail(error, ERR_UNAUTHENTICATED, "the token has been revoked");
}

Api__Token *api_token_find(const SchedulerContext *context, const char *text, Arena *arena)
{
    const char *id = id_of(text, arena);
    const Stored__Token *record = look_up(context, id ? id : text);
    return record ? message_clone(arena, record->token) : NULL;
}

static char *key_of(const Api__Token *token, Arena *arena)
{
    return key_named(arena, KEYS_TOKENS, token->tenant, token->id);
}

static gboolean write_record(const SchedulerContext *context, const Api__Token *token,
                             const Stored__Token *record, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    int64_t revision = version_write(context, txn, key_of(token, arena), record, error)
                           ? txn_commit(txn, context->etcd, error)
                           : 0;
    access_catch_up(context->access, revision);
    return revision != 0;
}

static gboolean check_room(const SchedulerContext *context, const char *tenant, Arena *arena, GError **error)
{
    const char *folder = key_named(arena, KEYS_TOKENS, tenant, "");
    EtcdPage page;
    return etcd_read(context->etcd,
                     &(EtcdRange){ .from = folder, .to = etcd_prefix_end(arena, folder), .limit = 1 }, 1,
                     arena, &page, error) &&
           (page.total < LIMIT_TOKENS ||
            fail(error, ERR_EXHAUSTED, "tenant %s has its limit of %d tokens; revoke one", tenant,
                 LIMIT_TOKENS));
}

char *api_token_issue(const SchedulerContext *context, Api__Token *token, uint64_t ttl_ms, Arena *arena,
                      GError **error)
{
    /* A tenant is known by its data key. */
    if (!rights_check_token(token, ttl_ms, error) || !check_room(context, token->tenant, arena, error) ||
        !vaults_get(context->vaults, token->tenant, error))
        return NULL;
    token->id = arena_take(arena, random_hex(ID_BYTES));
    token->create_time_us = g_get_real_time();
    if (ttl_ms != NEVER_MS)
        token->expire_time_us = token->create_time_us + (int64_t)(ttl_ms ? ttl_ms : USUAL_TTL_MS) * 1000;
    char *value = arena_printf(arena, PREFIX "%s_%s", token->id, arena_take(arena, random_hex(SECRET_BYTES)));
    Digest digest = digest_of(value, strlen(value));
    Stored__Token record = STORED__TOKEN__INIT;
    record.version = FORMAT_VERSION;
    record.token = token;
    record.sha256 = (Binary){ SHA256_BYTES, digest.bytes };
    return write_record(context, token, &record, error) ? value : NULL;
}

gboolean api_token_revoke(const SchedulerContext *context, const Api__Token *token, GError **error)
{
    return write_record(context, token, NULL, error);
}

gboolean api_tokens_collect(SchedulerContext *context, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GList) tokens = access_tokens(context->access);
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    for (const GList *link = tokens; link; link = link->next) {
        const Api__Token *token = ((const Stored__Token *)link->data)->token;
        if (token->expire_time_us && token->expire_time_us < g_get_real_time() - KEPT_EXPIRED_US)
            g_ptr_array_add(keys, key_of(token, arena));
    }
    for (guint i = 0; i < keys->len; i++) {
        g_autoptr(Txn) txn = txn_new();
        version_forget(txn, keys->pdata[i]);
        if (!txn_commit(txn, context->etcd, error))
            return FALSE;
    }
    return TRUE;
}
