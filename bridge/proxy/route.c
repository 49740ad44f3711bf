#include "bridge/proxy/route.h"

#include "bridge/proxy/dns_server.h"
#include "common/base/text.h"

#define TOKEN_HEADER "x-run-token"
#define LIMIT_TOKEN_BYTES 4096

void route_end(Route *route)
{
    for (size_t i = 0; i < route->injection_count && !route->has_ended; i++)
        secret_lease_end_request(route->injections[i].lease);
    route->has_ended = TRUE;
}

void route_clear(Route *route)
{
    route_end(route);
    for (size_t i = 0; i < route->injection_count; i++) {
        secret_text_free(route->injections[i].secret);
        secret_text_free(route->injections[i].header);
        g_clear_pointer(&route->injections[i].encoded, secret_text_free);
    }
    if (route->flow) {
        route->flow->leases = NULL;
        g_ptr_array_unref(route->used);
        g_ptr_array_unref(route->offered);
    }
    g_free(route->target);
    *route = (Route){ 0 };
}

static uint16_t port_of(const Rule *host)
{
    return host->port ? host->port : PORT_HTTPS;
}

static gboolean is_host(const Rule *host, const char *name, uint16_t port)
{
    return port_of(host) == port && g_str_equal(host->name.text, name);
}

gboolean route_has_credential(const BridgeSandbox *sandbox, const char *name, uint16_t port)
{
    for (guint i = 0; i < sandbox->leases->len; i++)
        if (is_host(secret_lease_host(sandbox->leases->pdata[i]), name, port))
            return TRUE;
    return FALSE;
}

/* Servers choose a virtual host by the name alone, so the port only has to be well formed. */
gboolean route_read_host(const HttpMessage *request, HostName *name, GError **error)
{
    const char *host = http_message_header(request, "host");
    size_t length = host ? strcspn(host, ":") : 0;
    return (host && host_name_parse(host, length, name) &&
            (!host[length] ||
             g_ascii_string_to_unsigned(host + length + 1, 10, 1, UINT16_MAX, NULL, NULL))) ||
           fail(error, ERR_INVALID, "the request has no valid Host");
}

/* Many servers let these headers override the method or the path, which would get around a credential's
 * restrictions. */
static gboolean has_override(const HttpMessage *request)
{
    static const char *const names[] = { "x-http-method-override", "x-http-method", "x-method-override",
                                         "x-original-url", "x-rewrite-url" };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (http_message_header(request, names[i]))
            return TRUE;
    return FALSE;
}

static gboolean covers(const Api__Credential *credential, const HttpMessage *request)
{
    return credential_covers(credential, request->method, request->target) &&
           !((credential->n_methods || credential->n_paths) && has_override(request));
}

/* Returns the index of the first credential that covers the request, or -1. The candidates are the
 * credentials of `secret`, or of the route's host if `secret` is NULL. */
static ssize_t choose_credential(Route *route, const char *secret, const HttpMessage *request)
{
    for (size_t i = 0; i < route->offered->len; i++) {
        const Api__Credential *credential = secret_lease_credential(route->offered->pdata[i]);
        const Rule *host = secret_lease_host(route->offered->pdata[i]);
        if (secret ? !g_str_equal(credential->secret, secret) : !is_host(host, route->host.text, route->port))
            continue;
        route->credential = credential;
        route->host = host->name;
        route->port = port_of(host);
        if (covers(credential, request))
            return (ssize_t)i;
    }
    return -1;
}

static gboolean fail_uncovered(const Route *route, GError **error)
{
    return fail(error, ERR_DENIED, "the credential \"%s\" is not for this method and path",
                route->credential->secret);
}

static gboolean inject_one(Route *route, size_t index, const char *run_token, HttpMessage *request,
                           GError **error)
{
    SecretLease *lease = route->offered->pdata[index];
    const Api__Credential *credential = secret_lease_credential(lease);
    g_ptr_array_add(route->used, lease);
    Injection injection = { .lease = lease,
                            .secret = secret_lease_begin_request(route->sandbox, lease, run_token, error) };
    if (!injection.secret) {
        route->credential = credential;
        return FALSE;
    }
    const char **pattern = route->patterns + g_strv_length((char **)route->patterns);
    if (*credential->basic_user) {
        g_autoptr(SecretText) pair = g_strconcat(credential->basic_user, ":", injection.secret, NULL);
        *pattern++ = injection.encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    }
    *pattern = injection.secret;
    injection.header = injection.encoded ? g_strconcat("Basic ", injection.encoded, NULL)
                                         : g_strconcat(credential->prefix, injection.secret, NULL);
    http_message_set_header(request, credential->header, injection.header);
    route->injections[route->injection_count++] = injection;
    route->has_budget |= credential->budget != NULL;
    return TRUE;
}

static gboolean has_injected(const Route *route, const char *header)
{
    for (size_t i = 0; i < route->injection_count; i++)
        if (g_str_equal(secret_lease_credential(route->injections[i].lease)->header, header))
            return TRUE;
    return FALSE;
}

/* Some APIs need two keys, so each header gets the first credential of the host that covers the request. */
static gboolean inject_all(Route *route, size_t first, HttpMessage *request, GError **error)
{
    for (size_t i = first; i < route->offered->len; i++) {
        const Api__Credential *credential = secret_lease_credential(route->offered->pdata[i]);
        const Rule *host = secret_lease_host(route->offered->pdata[i]);
        if (is_host(host, route->host.text, route->port) && covers(credential, request) &&
            !has_injected(route, credential->header) &&
            !inject_one(route, i, route->sandbox->run_token, request, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean route_plain(Route *route, Flow *flow, const HttpMessage *request, GError **error)
{
    if (!route_read_host(request, &flow->name, error))
        return FALSE;
    route->host = flow->name;
    const char *refusal = flow_refusal(flow);
    return !refusal || fail(error, ERR_DENIED, "%s", refusal);
}

static gboolean route_transparent(Route *route, Flow *flow, HttpMessage *request, GError **error)
{
    HostName named;
    if (!route_read_host(request, &named, error))
        return FALSE;
    if (!g_str_equal(named.text, route->host.text))
        return fail(error, ERR_DENIED, "the request is for %s, and the connection to %s", named.text,
                    route->host.text);
    ssize_t first = choose_credential(route, NULL, request);
    flow->needs_own_rule = first < 0;
    if (first >= 0)
        return inject_all(route, first, request, error);
    const char *refusal = flow_refusal(flow);
    if (refusal)
        return route->credential ? fail_uncovered(route, error) : fail(error, ERR_DENIED, "%s", refusal);
    route->credential = NULL;
    return TRUE;
}

static gboolean route_explicit(Route *route, HttpMessage *request, GError **error)
{
    size_t length = strcspn(request->target + 1, "/?");
    g_autofree char *secret = g_strndup(request->target + 1, length), *shown = text_excerpt(secret);
    const char *rest = request->target + 1 + length, *token = http_message_header(request, TOKEN_HEADER);
    request->target = route->target = g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
    g_strlcpy(route->host.text, BRIDGE_HOST, sizeof route->host.text);
    ssize_t index = choose_credential(route, secret, request);
    if (index < 0)
        return route->credential ? fail_uncovered(route, error)
                                 : fail(error, ERR_DENIED, "the runner has no credential \"%s\"", shown);
    if (!token || !*token || strlen(token) > LIMIT_TOKEN_BYTES || !g_str_is_ascii(token))
        return fail(error, ERR_UNAUTHENTICATED, "send the content of $TORPOR_TOKEN_FILE as X-Run-Token");
    http_message_set_header(request, "Host",
                            route->port == PORT_HTTPS ? route->host.text : route->credential->host);
    return inject_one(route, index, token, request, error);
}

gboolean route_request(Route *route, Flow *flow, ProxyMode mode, HttpMessage *request, GError **error)
{
    route->flow = flow;
    route->sandbox = flow->sandbox;
    route->offered = g_ptr_array_ref(flow->sandbox->leases);
    route->used = flow->leases = g_ptr_array_new();
    route->host = flow_target(flow);
    route->port = flow->port;
    /* An upgrade to HTTP/2 is removed, because after it each request could name another host unchecked. */
    if (http_message_header_lists(request, "upgrade", "h2c") ||
        http_message_header_lists(request, "upgrade", "h2")) {
        http_message_remove_header(request, "upgrade");
        request->is_upgrade = FALSE;
    }
    if (mode == PROXY_MODE_PLAIN)
        return route_plain(route, flow, request, error);
    if (!(mode == PROXY_MODE_TRANSPARENT ? route_transparent(route, flow, request, error)
                                         : route_explicit(route, request, error)))
        return FALSE;
    if (route->injection_count) {
        http_message_remove_header(request, TOKEN_HEADER);
        /* A compressed response can be neither masked nor metered. */
        http_message_set_header(request, "Accept-Encoding", "identity");
        http_message_remove_header(request, "sec-websocket-extensions");
    }
    return TRUE;
}

void route_charge(const Route *route, Tokens tokens)
{
    Api__Usage *usage = &route->sandbox->usage;
    usage->input_tokens += tokens.input;
    usage->output_tokens += tokens.output;
    usage->estimated_tokens += tokens.estimated;
    for (size_t i = 0; i < route->injection_count; i++)
        secret_lease_charge(route->sandbox, route->injections[i].lease, tokens.input + tokens.output);
}

gboolean route_is_still_valid(const Route *route)
{
    for (size_t i = 0; i < route->injection_count; i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(SecretText) secret = secret_lease_get_secret(route->sandbox, route->injections[i].lease,
                                                               route->sandbox->run_token, &error);
        if (error_is(error, ERR_EXHAUSTED) || error_is(error, ERR_NOT_FOUND))
            return FALSE;
    }
    return TRUE;
}
