/* The RPCs for secrets, and for the keys that sign identity tokens. */
#include "common/crypto/jwt.h"
#include "scheduler/secrets/secrets.h"
#include "scheduler/server/calls/api.h"

/* An app manages the secrets of its users, but not those of the tenant. */
static gboolean accept_secret(RpcCall *call, const char *name, char **owner, GError **error)
{
    gboolean is_own = rights_resolve_owner(api_token(call), owner, error);
    api_note_target(call, name, *owner);
    return is_own && (**owner || rights_of(api_token(call)) & AS_ADMIN ||
                      fail(error, ERR_DENIED, "only an admin can change a secret that has no owner"));
}

API_HANDLER(api_set_secret)
{
    Api__SetSecretRequest *request = rpc_request(call);
    if (!accept_secret(call, request->name, &request->owner, error))
        return FALSE;
    if (*request->audience && !(rights_of(api_token(call)) & AS_ADMIN))
        return fail(error, ERR_DENIED, "only an admin can have identity tokens signed for an audience");
    const Api__Secret *secret = secret_set(context, rpc_caller(call), request, rpc_arena(call), error);
    return secret && rpc_reply(call, secret);
}

API_HANDLER(api_list_secrets)
{
    const Api__ListSecretsRequest *request = rpc_request(call);
    Listing listing;
    if (!api_list(call, context, KEYS_SECRETS, &stored__secret__descriptor, request->page_size,
                  request->page_token, &listing, error))
        return FALSE;
    Api__ListSecretsResponse response = API__LIST_SECRETS_RESPONSE__INIT;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++)
        message_append(rpc_arena(call), &response, secrets, ((Stored__Secret *)listing.records[i])->secret);
    return rpc_reply(call, &response);
}

API_HANDLER(api_delete_secret)
{
    Api__DeleteSecretRequest *request = rpc_request(call);
    return accept_secret(call, request->name, &request->owner, error) &&
           secret_delete(context, rpc_caller(call), request->name, request->owner, error) &&
           rpc_reply(call, &(Api__DeleteSecretResponse)API__DELETE_SECRET_RESPONSE__INIT);
}

API_HANDLER(api_get_signing_keys)
{
    g_autofree char *jwks = jwt_key_publish(((SchedulerContext *)context)->signing_key);
    Api__SigningKeys keys = API__SIGNING_KEYS__INIT;
    keys.jwks = jwks;
    return rpc_reply(call, &keys);
}
