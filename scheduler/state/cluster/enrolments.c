#include "scheduler/state/cluster/enrolments.h"

#include "common/base/log.h"
#include "common/crypto/pki.h"
#include "scheduler/etcd/mirror.h"
#include "torpor/stored/v1/trust.pb-c.h"

#define SECRET_BYTES 32
#define LIMIT_PARSED 20000

struct Enrolments {
    GHashTable *keys;   /* By node. */
    GHashTable *parsed; /* Certificates, by their text: parsing one takes longer than a call. */
};

static void forget_all(void *enrolments, int64_t revision)
{
    g_hash_table_remove_all(((Enrolments *)enrolments)->keys);
}

/* A record that cannot be read admits no one. */
static void note_change(void *arg, const EtcdPair *pair)
{
    const Enrolments *enrolments = arg;
    const char *node = pair->key + strlen(KEYS_ENROLMENTS);
    if (!pair->value.len) {
        g_hash_table_remove(enrolments->keys, node);
        return;
    }
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    const Stored__Enrolment *record = etcd_decode(pair, &stored__enrolment__descriptor, arena, &error);
    if (!record)
        log_error("%s", error->message);
    g_hash_table_insert(enrolments->keys, g_strdup(node), g_strdup(record ? record->public_key : ""));
}

static void free_certificate(void *certificate)
{
    certificate_clear(certificate);
    g_free(certificate);
}

Enrolments *enrolments_follow(Etcd *etcd)
{
    Enrolments *enrolments = g_new0(Enrolments, 1);
    enrolments->keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    enrolments->parsed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_certificate);
    mirror_start(etcd, &(Mirror){ .prefix = KEYS_ENROLMENTS,
                                  .changes_only = FALSE,
                                  .reset = forget_all,
                                  .changed = note_change,
                                  .context = enrolments });
    return enrolments;
}

static const Certificate *parse(const Enrolments *enrolments, const char *pem, GError **error)
{
    Certificate *known = g_hash_table_lookup(enrolments->parsed, pem), fresh;
    if (known || !certificate_parse(&fresh, pem, error))
        return known;
    if (g_hash_table_size(enrolments->parsed) >= LIMIT_PARSED)
        g_hash_table_remove_all(enrolments->parsed);
    known = g_memdup2(&fresh, sizeof fresh);
    g_hash_table_insert(enrolments->parsed, g_strdup(pem), known);
    return known;
}

/* A node takes most refusals as final for the runner concerned. These say nothing about any runner, and may
 * be only the lag of the watch. */
gboolean enrolments_admit(Enrolments *enrolments, const char *node, const char *certificate, GError **error)
{
    const Certificate *shown = parse(enrolments, certificate, error);
    const char *enrolled = g_hash_table_lookup(enrolments->keys, node);
    if (!shown)
        return FALSE;
    if (g_get_real_time() >= shown->expire_time_us)
        return fail(error, ERR_UNAVAILABLE, "the certificate of node %s has expired", node);
    return !enrolled || g_str_equal(enrolled, shown->public_key) ||
           fail(error, ERR_UNAVAILABLE,
                "node %s has been %s, so this certificate is void; join it with a new token", node,
                *enrolled ? "replaced" : "removed");
}

/* ---- Joining */

static gboolean require_free_name(Etcd *etcd, Txn *txn, const char *node, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *key = arena_printf(arena, KEYS_ENROLMENTS "%s", node);
    int64_t revision = 0;
    const Stored__Enrolment *enrolment =
        etcd_get_with_revision(etcd, key, &stored__enrolment__descriptor, &revision, arena, error);
    const Stored__Node *record = *error ? NULL
                                        : etcd_get(etcd, arena_printf(arena, KEYS_NODES "%s", node),
                                                   &stored__node__descriptor, arena, error);
    txn_require(txn, key, revision);
    if ((enrolment && *enrolment->public_key && !*error) || (record && !record->removed))
        return fail(error, ERR_EXISTS,
                    "node %s has joined already; for a new key or machine under that name, make a token with "
                    "--replace",
                    node);
    return !*error;
}

static gboolean commit(Txn *txn, Etcd *etcd, GError **error)
{
    if (txn_commit(txn, etcd, error))
        return TRUE;
    if (error_is(*error, ERR_ABORTED)) /* The next attempt finds out what came first. */
        error_recode(error, ERR_UNAVAILABLE);
    return FALSE;
}

char *enrolment_invite(Etcd *etcd, const char *node, int64_t expire_time_us, gboolean replace, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    if (!replace && !require_free_name(etcd, txn, node, error))
        return NULL;
    g_autofree char *secret = random_hex(SECRET_BYTES), *key = g_strconcat(KEYS_JOIN_TOKENS, node, NULL);
    Digest digest = digest_of(secret, strlen(secret));
    Stored__JoinToken token = STORED__JOIN_TOKEN__INIT;
    token.version = FORMAT_VERSION;
    token.secret_sha256 = (Binary){ SHA256_BYTES, digest.bytes };
    token.expire_time_us = expire_time_us;
    token.replace = replace;
    token.lease =
        etcd_lease_grant(etcd, MAX(expire_time_us - g_get_real_time(), 0) / G_USEC_PER_SEC + 2, error);
    txn_put(txn, key, &token, token.lease);
    return token.lease && commit(txn, etcd, error) ? g_steal_pointer(&secret) : NULL;
}

/* Every fault gets the same answer, so that an unauthenticated caller learns nothing about the names of
 * nodes. */
static Stored__JoinToken *read_token(Etcd *etcd, const char *node, const char *secret, const char *public_key,
                                     int64_t *revision, Arena *arena, GError **error)
{
    Stored__JoinToken *token =
        etcd_get_with_revision(etcd, arena_printf(arena, KEYS_JOIN_TOKENS "%s", node),
                               &stored__join_token__descriptor, revision, arena, error);
    Digest digest = digest_of(secret, strlen(secret));
    if (token && digest_equals(&digest, token->secret_sha256) && g_get_real_time() < token->expire_time_us &&
        (!*token->used_by || g_str_equal(token->used_by, public_key)))
        return token;
    if (!*error)
        error_set(error, ERR_UNAUTHENTICATED,
                  "the join token is not valid: it is used, expired or superseded, or of another cluster; "
                  "make one with `torpor node token`");
    return NULL;
}

gboolean enrolment_begin(Etcd *etcd, const char *node, const char *secret, const char *public_key,
                         GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    int64_t revision = 0;
    Stored__JoinToken *token = read_token(etcd, node, secret, public_key, &revision, arena, error);
    if (!token || *token->used_by)
        return token != NULL;
    if (!token->replace && !require_free_name(etcd, txn, node, error))
        return FALSE;
    Stored__Enrolment enrolment = STORED__ENROLMENT__INIT;
    enrolment.version = FORMAT_VERSION;
    enrolment.public_key = token->used_by = (char *)public_key;
    const char *key = arena_printf(arena, KEYS_JOIN_TOKENS "%s", node);
    txn_require(txn, key, revision);
    txn_put(txn, key, token, token->lease);
    txn_put(txn, arena_printf(arena, KEYS_ENROLMENTS "%s", node), &enrolment, 0);
    return commit(txn, etcd, error);
}

gboolean enrolment_end(Etcd *etcd, Txn *txn, const char *node, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *key = arena_printf(arena, KEYS_ENROLMENTS "%s", node);
    int64_t revision = 0;
    Stored__Enrolment *enrolment =
        etcd_get_with_revision(etcd, key, &stored__enrolment__descriptor, &revision, arena, error);
    txn_require(txn, key, revision);
    txn_delete(txn, arena_printf(arena, KEYS_JOIN_TOKENS "%s", node), NULL);
    if (enrolment) {
        enrolment->public_key = "";
        txn_put(txn, key, enrolment, 0);
    }
    return !*error;
}
