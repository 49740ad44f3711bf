#include "bridge/proxy/route.h"

#include "bridge/proxy/names.h"
#include "common/base/text.h"

#define TOKEN_HEADER "x-run-token"
#define LIMIT_TOKEN_BYTES 4096

void route_end(Route *route)
{
    for (size_t i = 0; i < route->injection_count && !route->has_ended; i++)
        loan_end_request(route->injections[i].loan);
    route->has_ended = TRUE;
}

void route_clear(Route *route)
{
    route_end(route);
    for (size_t i = 0; i < route->injection_count; i++) {
        secret_free(route->injections[i].secret);
        secret_free(route->injections[i].header);
        g_clear_pointer(&route->injections[i].encoded, secret_free);
    }
    if (route->visit) {
        route->visit->loans = NULL;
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

gboolean route_has_credential(const Guest *guest, const char *name, uint16_t port)
{
    for (guint i = 0; i < guest->loans->len; i++)
        if (is_host(loan_host(guest->loans->pdata[i]), name, port))
            return TRUE;
    return FALSE;
}

/* Servers choose a virtual host by the name alone, so the port only has to be well formed. */
gboolean route_read_host(const HttpMessage *request, HostName *name, GError **error)
{
    const char *host = http_header(request, "host");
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
        if (http_header(request, names[i]))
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
        const Api__Credential *credential = loan_credential(route->offered->pdata[i]);
        const Rule *host = loan_host(route->offered->pdata[i]);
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
    Loan *loan = route->offered->pdata[index];
    const Api__Credential *credential = loan_credential(loan);
    g_ptr_array_add(route->used, loan);
    Injection injection = { .loan = loan,
                            .secret = loan_begin_request(route->guest, loan, run_token, error) };
    if (!injection.secret) {
        route->credential = credential;
        return FALSE;
    }
    const char **form = route->forms + g_strv_length((char **)route->forms);
    if (*credential->basic_user) {
        g_autoptr(Secret) pair = g_strconcat(credential->basic_user, ":", injection.secret, NULL);
        *form++ = injection.encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    }
    *form = injection.secret;
    injection.header = injection.encoded ? g_strconcat("Basic ", injection.encoded, NULL)
                                         : g_strconcat(credential->prefix, injection.secret, NULL);
    http_set_header(request, credential->header, injection.header);
    route->injections[route->injection_count++] = injection;
    route->has_budget |= credential->budget != NULL;
    return TRUE;
}

static gboolean has_injected(const Route *route, const char *header)
{
    for (size_t i = 0; i < route->injection_count; i++)
        if (g_str_equal(loan_credential(route->injections[i].loan)->header, header))
            return TRUE;
    return FALSE;
}

/* Some APIs need two keys, so each header gets the first credential of the host that covers the request. */
static gboolean inject_all(Route *route, size_t first, HttpMessage *request, GError **error)
{
    for (size_t i = first; i < route->offered->len; i++) {
        const Api__Credential *credential = loan_credential(route->offered->pdata[i]);
        const Rule *host = loan_host(route->offered->pdata[i]);
        if (is_host(host, route->host.text, route->port) && covers(credential, request) &&
            !has_injected(route, credential->header) &&
            !inject_one(route, i, route->guest->run_token, request, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean route_plain(Route *route, Visit *visit, const HttpMessage *request, GError **error)
{
    if (!route_read_host(request, &visit->name, error))
        return FALSE;
    route->host = visit->name;
    const char *refusal = visit_refusal(visit);
    return !refusal || fail(error, ERR_DENIED, "%s", refusal);
}

static gboolean route_transparent(Route *route, Visit *visit, HttpMessage *request, GError **error)
{
    HostName named;
    if (!route_read_host(request, &named, error))
        return FALSE;
    if (!g_str_equal(named.text, route->host.text))
        return fail(error, ERR_DENIED, "the request is for %s, and the connection to %s", named.text,
                    route->host.text);
    ssize_t first = choose_credential(route, NULL, request);
    visit->needs_listing = first < 0;
    if (first >= 0)
        return inject_all(route, first, request, error);
    const char *refusal = visit_refusal(visit);
    if (refusal)
        return route->credential ? fail_uncovered(route, error) : fail(error, ERR_DENIED, "%s", refusal);
    route->credential = NULL;
    return TRUE;
}

static gboolean route_explicit(Route *route, HttpMessage *request, GError **error)
{
    size_t length = strcspn(request->target + 1, "/?");
    g_autofree char *secret = g_strndup(request->target + 1, length), *shown = text_excerpt(secret);
    const char *rest = request->target + 1 + length, *token = http_header(request, TOKEN_HEADER);
    request->target = route->target = g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
    g_strlcpy(route->host.text, BRIDGE_HOST, sizeof route->host.text);
    ssize_t index = choose_credential(route, secret, request);
    if (index < 0)
        return route->credential ? fail_uncovered(route, error)
                                 : fail(error, ERR_DENIED, "the runner has no credential \"%s\"", shown);
    if (!token || !*token || strlen(token) > LIMIT_TOKEN_BYTES || !g_str_is_ascii(token))
        return fail(error, ERR_UNAUTHENTICATED, "send the content of $TORPOR_TOKEN_FILE as X-Run-Token");
    http_set_header(request, "Host", route->port == PORT_HTTPS ? route->host.text : route->credential->host);
    return inject_one(route, index, token, request, error);
}

gboolean route_request(Route *route, Visit *visit, Entrance entrance, HttpMessage *request, GError **error)
{
    route->visit = visit;
    route->guest = visit->guest;
    route->offered = g_ptr_array_ref(visit->guest->loans);
    route->used = visit->loans = g_ptr_array_new();
    route->host = visit_target(visit);
    route->port = visit->port;
    /* An upgrade to HTTP/2 is removed, because after it each request could name another host unchecked. */
    if (http_lists(request, "upgrade", "h2c") || http_lists(request, "upgrade", "h2")) {
        http_remove_header(request, "upgrade");
        request->is_upgrade = FALSE;
    }
    if (entrance == ENTRANCE_PLAIN)
        return route_plain(route, visit, request, error);
    if (!(entrance == ENTRANCE_TRANSPARENT ? route_transparent(route, visit, request, error)
                                           : route_explicit(route, request, error)))
        return FALSE;
    if (route->injection_count) {
        http_remove_header(request, TOKEN_HEADER);
        /* A compressed response can be neither masked nor metered. */
        http_set_header(request, "Accept-Encoding", "identity");
        http_remove_header(request, "sec-websocket-extensions");
    }
    return TRUE;
}

void route_charge(const Route *route, Tokens tokens)
{
    Api__Usage *usage = &route->guest->usage;
    usage->input_tokens += tokens.input;
    usage->output_tokens += tokens.output;
    usage->estimated_tokens += tokens.estimated;
    for (size_t i = 0; i < route->injection_count; i++)
        loan_charge(route->guest, route->injections[i].loan, tokens.input + tokens.output);
}

gboolean route_still_holds(const Route *route)
{
    for (size_t i = 0; i < route->injection_count; i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Secret) secret =
            loan_take(route->guest, route->injections[i].loan, route->guest->run_token, &error);
        if (error_is(error, ERR_EXHAUSTED) || error_is(error, ERR_NOT_FOUND))
            return FALSE;
    }
    return TRUE;
}
