#include "common/policy/credential.h"

#include <http_parser.h>

#include "common/base/text.h"
#include "common/policy/egress_policy.h"

#define DAY_MS (24 * 3600 * 1000ULL)
#define LIMIT_PERIOD_MS (366 * DAY_MS)

gboolean text_is_token(const char *text)
{
    const char *c = text;
    while (g_ascii_isalnum(*c) || (*c && strchr("!#$%&'*+-.^_`|~", *c)))
        c++;
    return c > text && !*c;
}

gboolean text_is_field(const char *text)
{
    while (*text == '\t' || !g_ascii_iscntrl(*text))
        text++;
    return !*text;
}

/* Servers differ in whether and how often they decode a path before they resolve its dots, and in which
 * characters end a segment. A plain path means the same to all of them. */
static gboolean is_plain_path(const char *path, size_t length)
{
    g_autofree char *decoded = g_uri_unescape_segment(path, path + length, "%\\");
    if (!decoded || *decoded != '/' || strchr(decoded, '\\') || !text_is_field(decoded))
        return FALSE;
    for (const char *dots = decoded; (dots = strstr(dots, "/..")); dots++)
        if (strchr("/;?# \t", dots[3]))
            return FALSE;
    return TRUE;
}

static gboolean is_below(const char *path, const char *prefix)
{
    size_t length = strlen(prefix);
    return g_str_has_prefix(path, prefix) && (prefix[length - 1] == '/' || strchr("/?", path[length])) &&
           is_plain_path(path, strcspn(path, "?"));
}

gboolean credential_covers(const Api__Credential *credential, const char *method, const char *path)
{
    /* TRACE must be named explicitly, because a server answers it with the request, and so with the
     * secret. */
    gboolean has_method = !credential->n_methods && !g_str_equal(method, "TRACE"),
             has_path = !credential->n_paths;
    for (size_t i = 0; i < credential->n_methods; i++)
        has_method |= g_str_equal(method, credential->methods[i]);
    for (size_t i = 0; i < credential->n_paths; i++)
        has_path |= is_below(path, credential->paths[i]);
    return has_method && has_path;
}

static gboolean complete_host(Api__Credential *credential, Arena *arena, GError **error)
{
    Rule rule;
    if (!*credential->host)
        return fail(error, ERR_INVALID, "host is missing");
    if (!rule_parse(credential->host, &rule, error))
        return fail_in(error, "host ");
    if (rule.kind == RULE_WILDCARD || !*rule.name.text)
        return fail(error, ERR_INVALID, "host must be one name, and not a wildcard or a range");
    if (rule.kind == RULE_RANGE && egress_policy_is_forbidden(rule.range))
        return fail(error, ERR_INVALID, "host %s is never reachable", rule.name.text);
    if (rule.port == PORT_HTTP)
        return fail(error, ERR_INVALID, "a secret is sent only over TLS, so not to port 80");
    credential->host = arena_take(arena, rule_format(&rule));
    return TRUE;
}

static gboolean complete_header(Api__Credential *credential, Arena *arena, GError **error)
{
    static const char *const reserved[] = { "host",       "content-length", "transfer-encoding",
                                            "connection", "upgrade",        "accept-encoding",
                                            NULL };
    if (*credential->basic_user && *credential->prefix)
        return fail(error, ERR_INVALID, "give prefix or basic_user, and not both");
    if (!*credential->header && !*credential->prefix && !*credential->basic_user)
        credential->prefix = "Bearer ";
    credential->header =
        *credential->header ? arena_take(arena, g_ascii_strdown(credential->header, -1)) : "authorization";
    /* A prefix that is only a scheme, such as Bearer, needs a space after it. */
    if (g_str_equal(credential->header, "authorization") && *credential->prefix &&
        !credential->prefix[strspn(credential->prefix, G_CSET_A_2_Z G_CSET_a_2_z)])
        credential->prefix = arena_printf(arena, "%s ", credential->prefix);
    g_autofree char *shown = text_excerpt(credential->header);
    if (!text_is_token(credential->header) || g_strv_contains(reserved, credential->header))
        return fail(error, ERR_INVALID, "\"%s\" is not a header that can carry a secret", shown);
    if (!text_is_field(credential->prefix) || !text_is_field(credential->basic_user))
        return fail(error, ERR_INVALID, "prefix and basic_user must have no control characters");
    return !strchr(credential->basic_user, ':') || fail(error, ERR_INVALID, "basic_user must have no colon");
}

static gboolean complete_narrowing(Api__Credential *credential, Arena *arena, GError **error)
{
#define METHOD_NAME(number, name, text) #text,
    static const char *const known[] = { HTTP_METHOD_MAP(METHOD_NAME) NULL };
    for (size_t i = 0; i < credential->n_methods; i++) {
        g_autofree char *shown = text_excerpt(credential->methods[i]);
        credential->methods[i] = arena_take(arena, g_ascii_strup(credential->methods[i], -1));
        if (!g_strv_contains(known, credential->methods[i]))
            return fail(error, ERR_INVALID, "methods: \"%s\" is not an HTTP method", shown);
    }
    for (size_t i = 0; i < credential->n_paths; i++) {
        const char *path = credential->paths[i];
        g_autofree char *shown = text_excerpt(path);
        if (strpbrk(path, "*?# ") || !g_str_is_ascii(path) || !is_plain_path(path, strlen(path)))
            return fail(error, ERR_INVALID,
                        "paths: \"%s\" is not a prefix such as /v1/messages, as a URL spells it", shown);
    }
    return TRUE;
}

static gboolean complete_budget(Api__Budget *budget, GError **error)
{
    budget->per_ms = budget->per_ms ? budget->per_ms : DAY_MS;
    if (!budget->tokens || budget->tokens > INT64_MAX)
        return fail(error, ERR_INVALID, "budget.tokens must be a number from 1");
    return (budget->per_ms >= 1000 && budget->per_ms <= LIMIT_PERIOD_MS) ||
           fail(error, ERR_INVALID, "budget.per must be from 1s to 366d");
}

gboolean credential_complete(Api__Credential *credential, Arena *arena, GError **error)
{
    credential->scope = *credential->scope ? credential->scope : "tenant";
    if (!name_check("secret", credential->secret, error))
        return FALSE;
    if (!g_str_equal(credential->scope, "tenant") && !g_str_equal(credential->scope, CREDENTIAL_SCOPE_OWNER))
        return fail(error, ERR_INVALID, "scope must be tenant or owner");
    return complete_host(credential, arena, error) && complete_header(credential, arena, error) &&
           complete_narrowing(credential, arena, error) &&
           (!credential->budget || complete_budget(credential->budget, error));
}
