#include "scheduler/secrets/secrets.h"

#include "common/base/text.h"
#include "common/policy/credential.h"
#include "proto/limits.h"
#include "scheduler/core/spec.h"
#include "scheduler/secrets/tokens.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/encryption/vaults.h"

#define KIND_OF(name) API__SECRET_KIND__SECRET_KIND_##name

/* An owner is any text, so the key has its digest. */
static const char *key_of(const char *tenant, const char *name, const char *owner, Arena *arena,
                          GError **error)
{
    g_autofree char *digest = digest_hex(binary_from_string(owner));
    return name_check("secret", name, error) && spec_check_owner(owner, error)
               ? arena_printf(arena, KEYS_SECRETS "%s/%s/%s", tenant, name, *owner ? digest : "")
               : NULL;
}

static gboolean check_value(const char *what, const char *value, GError **error)
{
    if (strlen(value) > LIMIT_SECRET_BYTES)
        return fail(error, ERR_INVALID, "%s is longer than the limit of 16 KiB", what);
    return text_is_field(value) ||
           fail(error, ERR_INVALID, "%s goes in a header, so it must be one line with no control characters",
                what);
}

static gboolean check_oauth2(const Api__OAuth2 *oauth2, GError **error)
{
    g_autoptr(GUri) url = g_uri_parse(oauth2->token_url, G_URI_FLAGS_ENCODED, NULL);
    if (!url || !g_str_equal(g_uri_get_scheme(url), "https") || !g_uri_get_host(url) || !*g_uri_get_host(url))
        return fail(error, ERR_INVALID, "token_url must be an https: URL");
    if (!*oauth2->refresh_token)
        return fail(error, ERR_INVALID, "refresh_token is missing");
    if (!g_strv_contains((const char *[]){ "", "post", "basic", NULL }, oauth2->client_auth))
        return fail(error, ERR_INVALID, "client_auth must be post or basic");
    return protobuf_c_message_get_packed_size(&oauth2->base) <= LIMIT_SECRET_BYTES ||
           fail(error, ERR_INVALID, "the OAuth2 settings are larger than the limit of 16 KiB");
}

static gboolean check_request(const Api__SetSecretRequest *request, GError **error)
{
    int given = !!*request->value + !!request->oauth2 + !!*request->audience;
    if (given != 1)
        return fail(error, ERR_INVALID,
                    given ? "give only one of a value, OAuth2 settings and an audience"
                          : "the secret's value is empty");
    if (g_str_equal(request->audience, RUN_TOKEN_AUDIENCE))
        return fail(error, ERR_INVALID, "the audience \"" RUN_TOKEN_AUDIENCE "\" is Torpor's own");
    return request->oauth2 ? check_oauth2(request->oauth2, error)
                           : check_value("the value", request->value, error) &&
                                 check_value("the audience", request->audience, error);
}

gboolean secret_seal(const SchedulerContext *context, const char *key, Stored__Secret *record, Binary content,
                     Arena *arena, GError **error)
{
    const Vault *vault = vaults_get(context->vaults, record->tenant, error);
    if (!vault)
        return FALSE;
    g_autoptr(GBytes) sealed = key_seal(&vault->key, binary_from_string(key), content);
    record->key_id = (char *)vault->key.id;
    record->sealed = binary_keep(arena, sealed);
    return TRUE;
}

/* `stamp` is the replication version, or NULL for a write that other regions need not learn of. */
static gboolean write_secret(SchedulerContext *context, OpenSecret *secret, const Stored__Stamp *stamp,
                             Txn *txn, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GBytes) plain = message_encode(secret->content);
    Stored__Secret record = *secret->record;
    if (!secret_seal(context, secret->key, &record, binary_from_bytes(plain), arena, error))
        return FALSE;
    txn_put(txn, secret->key, &record, 0);
    if (stamp)
        version_put(txn, secret->key, stamp);
    int64_t revision = txn_commit(txn, context->etcd, error);
    secret->revision = revision ? revision : secret->revision;
    return revision != 0;
}

Api__Secret *secret_set(SchedulerContext *context, const char *tenant, const Api__SetSecretRequest *request,
                        Arena *arena, GError **error)
{
    const char *key = key_of(tenant, request->name, request->owner, arena, error);
    if (!key || !check_request(request, error))
        return NULL;
    Api__Secret *about = message_new(arena, &api__secret__descriptor);
    about->name = request->name;
    about->owner = request->owner;
    about->kind = request->oauth2      ? KIND_OF(OAUTH2)
                  : *request->audience ? KIND_OF(IDENTITY)
                                       : KIND_OF(STATIC);
    about->update_time_us = g_get_real_time();
    about->audience = request->audience;
    Stored__Secret record = STORED__SECRET__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    record.secret = about;
    Stored__SecretContent content = STORED__SECRET_CONTENT__INIT;
    content.version = FORMAT_VERSION;
    content.value = request->value;
    content.oauth2 = request->oauth2;
    g_autoptr(Txn) txn = txn_new();
    const Stored__Stamp *stamp = version_next(context, key, arena, error);
    return stamp && write_secret(
                        context,
                        &(OpenSecret){ .key = key, .revision = 0, .record = &record, .content = &content },
                        stamp, txn, error)
               ? about
               : NULL;
}

/* Other regions get each new access token, with the refresh token that has come with it. */
gboolean secret_update(SchedulerContext *context, OpenSecret *secret, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    Stored__Stamp *stamp = NULL;
    if (!secret->record->hold_until_us)
        stamp = etcd_get(context->etcd, version_key(secret->key, arena), &stored__stamp__descriptor, arena,
                         error);
    if (stamp)
        stamp->upkeep_time_us = MAX(g_get_real_time(), stamp->upkeep_time_us + 1);
    txn_require(txn, secret->key, secret->revision);
    return !*error && write_secret(context, secret, stamp, txn, error);
}

static gboolean find(const SchedulerContext *context, const char *tenant, const char *name, const char *owner,
                     OpenSecret *secret, Arena *arena, GError **error)
{
    if (!(secret->key = key_of(tenant, name, owner, arena, error)))
        return FALSE;
    secret->record = etcd_get_with_revision(context->etcd, secret->key, &stored__secret__descriptor,
                                            &secret->revision, arena, error);
    if (secret->record || *error)
        return secret->record != NULL;
    g_autofree char *shown = text_excerpt(owner);
    return *owner ? fail(error, ERR_NOT_FOUND, "the owner \"%s\" has no secret \"%s\"", shown, name)
                  : fail(error, ERR_NOT_FOUND,
                         "there is no secret \"%s\"; `torpor secret list` shows those that are set", name);
}

gboolean secret_open(SchedulerContext *context, const char *tenant, const char *name, const char *owner,
                     OpenSecret *secret, Arena *arena, GError **error)
{
    const Vault *vault = vaults_get(context->vaults, tenant, error);
    if (!vault || !find(context, tenant, name, owner, secret, arena, error))
        return FALSE;
    g_autoptr(GBytes) plain =
        key_open(&vault->key, binary_from_string(secret->key), secret->record->sealed, error);
    return (plain && (secret->content =
                          record_decode(arena, &stored__secret_content__descriptor,
                                        g_bytes_get_data(plain, NULL), g_bytes_get_size(plain), error))) ||
           fail_in(error, "secret \"%s\": ", name);
}

gboolean secret_delete(SchedulerContext *context, const char *tenant, const char *name, const char *owner,
                       GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    OpenSecret secret;
    if (!find(context, tenant, name, owner, &secret, arena, error))
        return FALSE;
    g_autoptr(Txn) txn = txn_new();
    return version_write(context, txn, secret.key, NULL, error) && txn_commit(txn, context->etcd, error) != 0;
}
