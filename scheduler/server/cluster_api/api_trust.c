/* The RPCs that give nodes their certificates, and that rotate the master key. */
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/startup/scheduler.h"
#include "scheduler/state/cluster/enrolments.h"
#include "scheduler/state/encryption/vaults.h"

#define USUAL_TOKEN_TTL_MS 3600000
#define LIMIT_TOKEN_TTL_MS (7 * 86400000ULL)
#define LIMIT_PUBLIC_KEY_BYTES 1024

static const Config__Authority *authority_of(const Scheduler *scheduler, GError **error)
{
    const Config__Scheduler *config = scheduler->context.config;
    if (!config->authority)
        error_set(error, ERR_PRECONDITION,
                  "scheduler %s cannot sign certificates: set authority.key_file in its config",
                  config->name);
    return config->authority;
}

static gboolean check_node_name(const char *name, GError **error)
{
    return name_check("node", name, error) &&
           (strlen(name) <= PKI_LONGEST_NODE_NAME ||
            fail(error, ERR_INVALID, "a node's name has at most %d characters", PKI_LONGEST_NODE_NAME));
}

static char *format_token(const Scheduler *scheduler, char *name, char *secret, Arena *arena)
{
    const Config__Authority *config = scheduler->context.config->authority;
    Api__Invitation invitation = API__INVITATION__INIT;
    invitation.name = name;
    invitation.secret = secret;
    invitation.endpoints = config->endpoints;
    invitation.n_endpoints = config->n_endpoints;
    invitation.authority = arena_take(arena, identity_format_certificate(&scheduler->authority));
    g_autoptr(GBytes) encoded = message_encode(&invitation);
    g_autofree char *text = g_base64_encode(g_bytes_get_data(encoded, NULL), g_bytes_get_size(encoded));
    return arena_printf(arena, PKI_JOIN_TOKEN_PREFIX "%s", text);
}

API_HANDLER(api_create_join_token)
{
    const Scheduler *scheduler = context;
    const Api__CreateJoinTokenRequest *request = rpc_request(call);
    api_note_target(call, request->name, "");
    api_note_words(call, NULL, (char *[]){ "replace" }, request->replace ? 1 : 0);
    if (!check_node_name(request->name, error) || !authority_of(scheduler, error))
        return FALSE;
    if (request->ttl_ms > LIMIT_TOKEN_TTL_MS)
        return fail(error, ERR_INVALID, "a join token lasts at most 7d");
    Api__JoinToken response = API__JOIN_TOKEN__INIT;
    response.name = request->name;
    response.expire_time_us =
        g_get_real_time() + (int64_t)(request->ttl_ms ? request->ttl_ms : USUAL_TOKEN_TTL_MS) * 1000;
    g_autofree char *secret = enrolment_invite(scheduler->context.etcd, request->name,
                                               response.expire_time_us, request->replace, error);
    if (!secret)
        return FALSE;
    response.token = format_token(scheduler, request->name, secret, rpc_arena(call));
    return rpc_reply(call, &response);
}

static char *host_of_caller(RpcCall *call)
{
    char *address = arena_strdup(rpc_arena(call), rpc_peer_address(call));
    char *end = *address == '[' ? strchr(++address, ']') : strrchr(address, ':');
    if (end)
        *end = '\0';
    return address;
}

/* The certificate comes first, so that a request that cannot be signed does not spend the token. */
API_HANDLER(api_join_node)
{
    const Scheduler *scheduler = context;
    const Api__JoinNodeRequest *request = rpc_request(call);
    api_note_target(call, request->name, "");
    const Config__Authority *config = authority_of(scheduler, error);
    if (!config || !check_node_name(request->name, error))
        return FALSE;
    if (strlen(request->public_key) > LIMIT_PUBLIC_KEY_BYTES)
        return fail(error, ERR_INVALID, "the public key is longer than the limit of 1 KiB");
    g_autofree char *pem =
        pki_certify(&scheduler->authority, arena_printf(rpc_arena(call), "%s" PKI_NODE_SUFFIX, request->name),
                    request->public_key, (int64_t)config->certificate_lifetime_ms, error);
    g_auto(Certificate) issued = { 0 };
    if (!pem || !certificate_parse(&issued, pem, error) ||
        !enrolment_begin(scheduler->context.etcd, request->name, request->secret, issued.public_key, error))
        return FALSE;
    Api__JoinNodeResponse response = API__JOIN_NODE_RESPONSE__INIT;
    response.certificate = pem;
    response.schedulers = config->uplinks;
    response.n_schedulers = config->n_uplinks;
    response.store = scheduler->context.config->store;
    response.caller_address = host_of_caller(call);
    log_node(info, request->name, "it has joined, from %s", response.caller_address);
    return rpc_reply(call, &response);
}

API_HANDLER(api_renew_certificate)
{
    const Scheduler *scheduler = context;
    const Config__Authority *config = authority_of(scheduler, error);
    g_autofree char *pem = config ? pki_renew(&scheduler->authority, scheduler->peer_certificate(call),
                                              (int64_t)config->certificate_lifetime_ms, error)
                                  : NULL;
    Api__Certificate response = API__CERTIFICATE__INIT;
    response.pem = pem;
    return pem && rpc_reply(call, &response);
}

API_HANDLER(api_rotate_master_key)
{
    Api__RotateMasterKeyResponse response = API__ROTATE_MASTER_KEY_RESPONSE__INIT;
    response.key_id =
        (char *)vaults_rotate(((SchedulerContext *)context)->vaults, &response.rewrapped, error);
    if (!response.key_id)
        return FALSE;
    api_note_target(call, response.key_id, "");
    api_note_number(call, "rewrapped", response.rewrapped);
    return rpc_reply(call, &response);
}
