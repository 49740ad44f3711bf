#include "bridge/proxy/route.h"

#include "bridge/proxy/names.h"
#include "common/base/text.h"
#include "common/policy/credential.h"

#define TOKEN_HEADER "x-run-token"
#define LIMIT_TOKEN_BYTES 4096

void route_clear(Route *route)
{
    g_clear_pointer(&route->secret, secret_free);
    g_clear_pointer(&route->encoded, secret_free);
    g_clear_pointer(&route->header, secret_free);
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

gboolean route_has_credential(const Guest *guest, const char *name, uint16_t port)
{
    for (size_t i = 0; i < guest->about->n_credentials; i++)
        if (is_host(&guest->hosts[i], name, port))
            return TRUE;
    return FALSE;
}

/* Servers choose a site by the name alone, so the port is only checked for its form. */
static gboolean read_host(const HttpMessage *request, HostName *name, GError **error)
{
    const char *host = http_header(request, "host");
    size_t length = host ? strcspn(host, ":") : 0;
    return (host && host_name_parse(host, length, name) &&
            (!host[length] ||
             g_ascii_string_to_unsigned(host + length + 1, 10, 1, UINT16_MAX, NULL, NULL))) ||
           fail(error, ERR_INVALID, "the request has no valid Host");
}

/* Many servers let these stand for the method or the path. */
static gboolean has_override(const HttpMessage *request)
{
    static const char *const names[] = { "x-http-method-override", "x-http-method", "x-method-override",
                                         "x-original-url", "x-rewrite-url" };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (http_header(request, names[i]))
            return TRUE;
    return FALSE;
}

/* Among those of that secret, or else of the route's host. FALSE if none covers the request. */
static gboolean choose_credential(Route *route, const Guest *guest, const char *secret,
                                  const HttpMessage *request)
{
    for (size_t i = 0; i < guest->about->n_credentials; i++) {
        const Api__Credential *credential = guest->about->credentials[i];
        if (secret ? !g_str_equal(credential->secret, secret)
                   : !is_host(&guest->hosts[i], route->host.text, route->port))
            continue;
        route->credential = credential;
        route->index = i;
        route->host = guest->hosts[i].name;
        route->port = port_of(&guest->hosts[i]);
        if (credential_covers(credential, request->method, request->target) &&
            !((credential->n_methods || credential->n_paths) && has_override(request)))
            return TRUE;
    }
    return FALSE;
}

static gboolean fail_uncovered(const Route *route, GError **error)
{
    return fail(error, ERR_DENIED, "the credential \"%s\" is not for this method and path",
                route->credential->secret);
}

static gboolean inject(Route *route, Guest *guest, const char *run_token, HttpMessage *request,
                       GError **error)
{
    const Api__Credential *credential = route->credential;
    if (!(route->secret = loan_take(guest, route->index, run_token, error)))
        return FALSE;
    if (*credential->basic_user) {
        g_autoptr(Secret) pair = g_strconcat(credential->basic_user, ":", route->secret, NULL);
        route->encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    }
    route->header = route->encoded ? g_strconcat("Basic ", route->encoded, NULL)
                                   : g_strconcat(credential->prefix, route->secret, NULL);
    http_remove_header(request, TOKEN_HEADER);
    http_set_header(request, credential->header, route->header);
    /* What is compressed can be neither masked nor counted. */
    http_set_header(request, "Accept-Encoding", "identity");
    http_remove_header(request, "sec-websocket-extensions");
    return TRUE;
}

static gboolean route_plain(Route *route, Visit *visit, const HttpMessage *request, GError **error)
{
    if (!read_host(request, &visit->name, error))
        return FALSE;
    route->host = visit->name;
    const char *refusal = visit_refusal(visit);
    return !refusal || fail(error, ERR_DENIED, "%s", refusal);
}

static gboolean route_transparent(Route *route, const Visit *visit, HttpMessage *request, GError **error)
{
    Guest *guest = visit->guest;
    HostName named;
    if (!read_host(request, &named, error))
        return FALSE;
    if (!g_str_equal(named.text, route->host.text))
        return fail(error, ERR_DENIED, "the request is for %s, and the connection to %s", named.text,
                    route->host.text);
    if (choose_credential(route, guest, NULL, request))
        return inject(route, guest, guest->run_token, request, error);
    if (!rules_allow_name(guest->listed, named.text, visit->port) &&
        !rules_allow_address(guest->listed, visit->address, visit->port))
        return fail_uncovered(route, error);
    route->credential = NULL;
    return TRUE;
}

static gboolean route_explicit(Route *route, const Visit *visit, HttpMessage *request, GError **error)
{
    size_t length = strcspn(request->target + 1, "/?");
    g_autofree char *secret = g_strndup(request->target + 1, length), *shown = text_excerpt(secret);
    const char *rest = request->target + 1 + length, *token = http_header(request, TOKEN_HEADER);
    request->target = route->target = g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
    g_strlcpy(route->host.text, BRIDGE_HOST, sizeof route->host.text);
    if (!choose_credential(route, visit->guest, secret, request))
        return route->credential ? fail_uncovered(route, error)
                                 : fail(error, ERR_DENIED, "the runner has no credential \"%s\"", shown);
    if (!token || !*token || strlen(token) > LIMIT_TOKEN_BYTES || !g_str_is_ascii(token))
        return fail(error, ERR_UNAUTHENTICATED, "send the content of $TORPOR_TOKEN_FILE as X-Run-Token");
    http_set_header(request, "Host", route->port == PORT_HTTPS ? route->host.text : route->credential->host);
    return inject(route, visit->guest, token, request, error);
}

gboolean route_request(Route *route, Visit *visit, Entrance entrance, HttpMessage *request, GError **error)
{
    route->host = visit_target(visit);
    route->port = visit->port;
    /* After this upgrade, each request could name another host. */
    if (http_lists(request, "upgrade", "h2c") || http_lists(request, "upgrade", "h2")) {
        http_remove_header(request, "upgrade");
        request->is_upgrade = FALSE;
    }
    switch (entrance) {
    case ENTRANCE_PLAIN:
        return route_plain(route, visit, request, error);
    case ENTRANCE_TRANSPARENT:
        return route_transparent(route, visit, request, error);
    default:
        return route_explicit(route, visit, request, error);
    }
}
