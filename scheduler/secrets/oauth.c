#include "scheduler/secrets/oauth.h"

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/policy/credential.h"
#include "proto/limits.h"

#define SECOND_US ((int64_t)G_USEC_PER_SEC)
/* With time for a slow name lookup. */
#define REQUEST_TIMEOUT_MS 15000
#define CLAIM_US (17 * SECOND_US)
#define PAUSE_AFTER_FAILURE_US (3 * SECOND_US)
#define SAVE_TIMEOUT_MS 60000
/* The life of an access token whose server names none. */
#define USUAL_LIFE_S 600
#define LONGEST_LIFE_S (24 * 3600)

static void add_field(GString *form, const char *name, const char *value)
{
    if (*value)
        g_string_append_uri_escaped(g_string_append_c(g_string_append(g_string_append(form, "&"), name), '='),
                                    value, NULL, FALSE);
}

static char *basic_header(const Api__OAuth2 *settings)
{
    g_autofree char *id = g_uri_escape_string(settings->client_id, NULL, FALSE);
    g_autofree char *password = g_uri_escape_string(settings->client_secret, NULL, FALSE);
    g_autofree char *pair = g_strconcat(id, ":", password, NULL),
                    *encoded = g_base64_encode((guchar *)pair, strlen(pair));
    return g_strconcat("Authorization: Basic ", encoded, NULL);
}

static const char *check_address(const void *reach, uint32_t address)
{
    return egress_policy_check_address(reach, address);
}

static HttpCall *post_refresh(const SchedulerContext *context, const Api__OAuth2 *settings)
{
    g_autofree char *basic = g_str_equal(settings->client_auth, "basic") ? basic_header(settings) : NULL;
    g_autoptr(GString) form = g_string_new("grant_type=refresh_token");
    add_field(form, "refresh_token", settings->refresh_token);
    add_field(form, "scope", settings->scope);
    add_field(form, "client_id", basic ? "" : settings->client_id);
    add_field(form, "client_secret", basic ? "" : settings->client_secret);
    const char *headers[] = { "Content-Type: application/x-www-form-urlencoded", "Accept: application/json",
                              basic, NULL };
    return http_send(context->outward, &(HttpRequest){ .url = settings->token_url,
                                                       .headers = headers,
                                                       .body = binary_from_string(form->str),
                                                       .timeout_ms = REQUEST_TIMEOUT_MS,
                                                       .limit_bytes = 64 * KIB,
                                                       .check_address = check_address,
                                                       .check_address_context = &context->reach });
}

/* A runner sees this message, so it repeats nothing from the server but an error code that the standard
 * defines. */
static gboolean fail_refused(const json_t *answer, long status, GError **error)
{
    static const char *const codes[] = { "invalid_request",
                                         "invalid_client",
                                         "invalid_grant",
                                         "unauthorized_client",
                                         "unsupported_grant_type",
                                         "invalid_scope",
                                         NULL };
    const char *code = json_string_value(json_object_get(answer, "error"));
    return fail(error, ERR_PRECONDITION, "the server has answered %ld, with %s", status,
                code && g_strv_contains(codes, code) ? code : "no usable access token");
}

/* Some servers give the life as a string. */
static int64_t life_of(const json_t *answer)
{
    const json_t *given = json_object_get(answer, "expires_in");
    double seconds =
        json_is_string(given) ? g_ascii_strtod(json_string_value(given), NULL) : json_number_value(given);
    return (int64_t)((seconds > 0 ? MIN(seconds, LONGEST_LIFE_S) : USUAL_LIFE_S) * SECOND_US);
}

static gboolean trade(const SchedulerContext *context, Stored__SecretContent *content, Arena *arena,
                      GError **error)
{
    int64_t asked_us = g_get_real_time();
    g_autoptr(HttpCall) call = post_refresh(context, content->oauth2);
    g_autoptr(GBytes) body = http_read_all(call, error);
    if (!body)
        return FALSE;
    g_autoptr(json_t) answer = json_loadb(g_bytes_get_data(body, NULL), g_bytes_get_size(body), 0, NULL);
    const char *access = json_string_value(json_object_get(answer, "access_token"));
    const char *refresh = json_string_value(json_object_get(answer, "refresh_token"));
    if (http_status(call) == 200 && refresh && *refresh)
        content->oauth2->refresh_token = arena_strdup(arena, refresh);
    if (http_status(call) != 200 || !access || !*access || !text_is_field(access) ||
        strlen(access) > LIMIT_SECRET_BYTES)
        return fail_refused(answer, http_status(call), error);
    content->value = arena_strdup(arena, access);
    content->renew_time_us = asked_us + life_of(answer) * 3 / 4;
    content->expire_time_us = asked_us + life_of(answer);
    return TRUE;
}

/* Reads the secret again after another write, which may be a later claim or our own write whose answer was
 * lost. A secret that has been set anew, or renewed further, is left alone. */
static gboolean rebase(SchedulerContext *context, OpenSecret *secret, const char *traded, Arena *arena,
                       GError **error)
{
    const Stored__Secret *record = secret->record;
    OpenSecret stored;
    if (!secret_open(context, record->tenant, record->secret->name, record->secret->owner, &stored, arena,
                     error))
        return FALSE;
    if (stored.record->secret->update_time_us != record->secret->update_time_us ||
        !g_strv_contains((const char *[]){ traded, secret->content->oauth2->refresh_token, NULL },
                         stored.content->oauth2->refresh_token))
        return fail(error, ERR_ABORTED, "the secret \"%s\" has been changed meanwhile", record->secret->name);
    secret->revision = stored.revision;
    return TRUE;
}

/* The new refresh token may be the only one that works, so this goes on after the caller has gone. */
static gboolean save(SchedulerContext *context, OpenSecret *secret, const char *traded, Arena *arena,
                     GError **error)
{
    int64_t deadline = deadline_in(SAVE_TIMEOUT_MS);
    while (!secret_update(context, secret, error)) {
        if (error_is(*error, ERR_ABORTED) && !deadline_passed(deadline)) {
            g_clear_error(error);
            if (rebase(context, secret, traded, arena, error))
                continue;
        }
        if (error_is(*error, ERR_ABORTED) || !error_is_transient(*error) || deadline_passed(deadline))
            return FALSE;
        g_clear_error(error);
        coro_park(deadline_in(200));
    }
    return TRUE;
}

static gboolean renew(SchedulerContext *context, OpenSecret *secret, Arena *arena, GError **error)
{
    Stored__Secret *record = secret->record;
    record->hold_until_us = g_get_real_time() + CLAIM_US;
    record->secret->problem = "";
    if (!secret_update(context, secret, error))
        return FALSE;
    g_autoptr(GError) failure = NULL;
    const char *traded = secret->content->oauth2->refresh_token;
    record->hold_until_us = 0;
    if (!trade(context, secret->content, arena, &failure)) {
        record->secret->problem =
            arena_take(arena, text_printable(failure->message, strlen(failure->message)));
        log_warning("renew the secret %s: %s", record->secret->name, record->secret->problem);
        record->hold_until_us = g_get_real_time() + PAUSE_AFTER_FAILURE_US;
    }
    return save(context, secret, traded, arena, error);
}

gboolean oauth_freshen(SchedulerContext *context, OpenSecret *secret, Arena *arena, GError **error)
{
    const Stored__Secret *record = secret->record;
    int64_t now = g_get_real_time();
    if (now >= secret->content->renew_time_us && now >= record->hold_until_us &&
        !renew(context, secret, arena, error))
        return FALSE;
    if (now < secret->content->expire_time_us)
        return TRUE;
    return *record->secret->problem
               ? fail(error, ERR_PRECONDITION, "the secret \"%s\" could not be renewed: %s",
                      record->secret->name, record->secret->problem)
               : fail(error, ERR_ABORTED, "the secret \"%s\" is being renewed", record->secret->name);
}
