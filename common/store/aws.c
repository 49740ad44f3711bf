#include "common/store/aws.h"

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/sync.h"
#include "common/store/xml.h"
#include "proto/limits.h"

#define FETCH_TIMEOUT_MS 10000
#define RESPONSE_LIMIT_BYTES (64 * KIB)
/* How often to read keys that have no expiry, such as those in a file that another program rewrites. */
#define REREAD_MS 60000
#define RETRY_MS 1000

typedef struct {
    Arena *arena;
    AwsKeys keys;
    const char *expiration; /* ISO 8601, or NULL. */
} Fetched;

typedef gboolean (*Source)(const Aws *aws, Fetched *fetched, GError **error);

struct Aws {
    GStrv environment;
    HttpClient *http;
    Source source;
    Fetched held;
    int64_t renew_at, expire_at;
    Lock renewing;
    GError *failure; /* The error of the last renewal, or NULL. */
    int64_t failed_at;
};

/* Returns NULL for a variable that is unset or empty. */
static const char *variable(const Aws *aws, const char *name)
{
    const char *value = g_environ_getenv(aws->environment, name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

HttpClient *aws_http(const Aws *aws)
{
    return aws->http;
}

const char *aws_region(const Aws *aws)
{
    return either(variable(aws, "AWS_REGION"), either(variable(aws, "AWS_DEFAULT_REGION"), "us-east-1"));
}

const char *aws_endpoint(const Aws *aws, const char *service)
{
    g_autofree char *name = g_strconcat("AWS_ENDPOINT_URL_", service, NULL);
    return either(variable(aws, name), variable(aws, "AWS_ENDPOINT_URL"));
}

char *aws_describe_failure(long status, GBytes *body, Arena *arena)
{
    const char *code = xml_find(body, "Code", arena), *message = xml_find(body, "Message", arena);
    const char *said = arena_printf(arena, "%ld%s%.64s%s%.200s", status, *code ? " " : "", code,
                                    *message ? ": " : "", message);
    return arena_take(arena, text_printable(said, strlen(said)));
}

static GBytes *fetch(const Aws *aws, HttpRequest request, Arena *arena, GError **error)
{
    request.timeout_ms = FETCH_TIMEOUT_MS;
    request.limit_bytes = RESPONSE_LIMIT_BYTES;
    g_autoptr(HttpCall) call = http_send(aws->http, &request);
    g_autoptr(GBytes) body = http_read_all(call, error);
    if (body && http_status(call) == 200)
        return g_steal_pointer(&body);
    if (body)
        error_set(error, ERR_UNAVAILABLE, "it answered %s",
                  aws_describe_failure(http_status(call), body, arena));
    g_prefix_error(error, "ask %s: ", request.url);
    return NULL;
}

typedef struct {
    const char *path;
    char *text;
} Reading;

static gboolean read_text(void *arg, GError **error)
{
    Reading *reading = arg;
    return (reading->text = file_read_text(reading->path, error)) != NULL;
}

/* Yields, since the file may be on a slow disk. */
static char *read_file(const char *path, GError **error)
{
    Reading reading = { .path = path };
    loop_offload(read_text, &reading, error);
    return reading.text;
}

/* Returns the text as one line, fit for a header or a path. */
static char *line_of(GBytes *text, Arena *arena)
{
    Binary data = binary_from_bytes(text);
    char *line = arena_printf(arena, "%.*s", (int)data.len, data.len ? (char *)data.data : "");
    line[strcspn(line, "\r\n")] = '\0';
    return line;
}

static const char *json_field(const json_t *object, const char *name, Arena *arena)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? arena_strdup(arena, text) : NULL;
}

static gboolean fetch_json(const Aws *aws, const char *url, const char *header, Fetched *fetched,
                           GError **error)
{
    Arena *arena = fetched->arena;
    g_autoptr(GBytes) body =
        fetch(aws, (HttpRequest){ .url = url, .headers = (const char *[]){ header, NULL }, .method = "GET" },
              arena, error);
    if (!body)
        return FALSE;
    g_autoptr(json_t) answer = json_loadb(g_bytes_get_data(body, NULL), g_bytes_get_size(body), 0, NULL);
    fetched->keys = (AwsKeys){ .access_key = json_field(answer, "AccessKeyId", arena),
                               .secret_key = json_field(answer, "SecretAccessKey", arena),
                               .token = json_field(answer, "Token", arena) };
    fetched->expiration = json_field(answer, "Expiration", arena);
    return TRUE;
}

static gboolean from_variables(const Aws *aws, Fetched *fetched, GError **error)
{
    fetched->keys = (AwsKeys){ .access_key = variable(aws, "AWS_ACCESS_KEY_ID"),
                               .secret_key = variable(aws, "AWS_SECRET_ACCESS_KEY"),
                               .token = variable(aws, "AWS_SESSION_TOKEN") };
    return TRUE;
}

static gboolean from_web_identity(const Aws *aws, Fetched *fetched, GError **error)
{
    Arena *arena = fetched->arena;
    g_autofree char *token = read_file(variable(aws, "AWS_WEB_IDENTITY_TOKEN_FILE"), error);
    if (!token)
        return FALSE;
    g_autoptr(GString) form = g_string_new("Action=AssumeRoleWithWebIdentity&Version=2011-06-15");
    const char *const fields[][2] = {
        { "RoleArn", either(variable(aws, "AWS_ROLE_ARN"), "") },
        { "RoleSessionName", either(variable(aws, "AWS_ROLE_SESSION_NAME"), "torpor") },
        { "WebIdentityToken", token },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        g_string_append_printf(form, "&%s=", fields[i][0]);
        g_string_append_uri_escaped(form, fields[i][1], NULL, FALSE);
    }
    const char *url = either(aws_endpoint(aws, "STS"),
                             arena_printf(arena, "https://sts.%s.amazonaws.com/", aws_region(aws)));
    g_autoptr(GBytes) body =
        fetch(aws, (HttpRequest){ .url = url, .headers = NULL, .body = binary_from_string(form->str) }, arena,
              error);
    if (!body)
        return FALSE;
    fetched->keys = (AwsKeys){ .access_key = xml_find(body, "AccessKeyId", arena),
                               .secret_key = xml_find(body, "SecretAccessKey", arena),
                               .token = xml_find(body, "SessionToken", arena) };
    fetched->expiration = xml_find(body, "Expiration", arena);
    return TRUE;
}

static gboolean from_container(const Aws *aws, Fetched *fetched, GError **error)
{
    const char *path = variable(aws, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    g_autofree char *token =
        path ? read_file(path, error) : g_strdup(variable(aws, "AWS_CONTAINER_AUTHORIZATION_TOKEN"));
    g_autofree char *header = token ? g_strconcat("Authorization: ", token, NULL) : NULL;
    return !*error &&
           fetch_json(aws, variable(aws, "AWS_CONTAINER_CREDENTIALS_FULL_URI"), header, fetched, error);
}

static gboolean from_instance_role(const Aws *aws, Fetched *fetched, GError **error)
{
    static const char *const lifetime[] = { "X-aws-ec2-metadata-token-ttl-seconds: 60", NULL };
    Arena *arena = fetched->arena;
    const char *service = variable(aws, "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    g_autofree char *session_url = g_build_path("/", service, "latest/api/token", NULL),
                    *roles_url =
                        g_build_path("/", service, "latest/meta-data/iam/security-credentials/", NULL);
    g_autoptr(GBytes) session =
        fetch(aws,
              (HttpRequest){
                  .url = session_url, .headers = lifetime, .body = binary_from_string(""), .method = "PUT" },
              arena, error);
    if (!session)
        return FALSE;
    const char *header = arena_printf(arena, "X-aws-ec2-metadata-token: %s", line_of(session, arena));
    g_autoptr(GBytes) role = fetch(
        aws, (HttpRequest){ .url = roles_url, .headers = (const char *[]){ header, NULL }, .method = "GET" },
        arena, error);
    return role && fetch_json(aws, arena_printf(arena, "%s%s", roles_url, line_of(role, arena)), header,
                              fetched, error);
}

static char *file_path(const Aws *aws)
{
    const char *named = variable(aws, "AWS_SHARED_CREDENTIALS_FILE");
    return named
               ? g_strdup(named)
               : g_build_filename(either(variable(aws, "HOME"), g_get_home_dir()), ".aws/credentials", NULL);
}

static const char *profile_field(GKeyFile *file, const char *profile, const char *name, Arena *arena)
{
    char *value = g_key_file_get_value(file, profile, name, NULL);
    return value ? arena_take(arena, g_strstrip(value)) : NULL;
}

static gboolean from_file(const Aws *aws, Fetched *fetched, GError **error)
{
    const char *profile = either(variable(aws, "AWS_PROFILE"), "default");
    g_autofree char *path = file_path(aws), *text = read_file(path, error);
    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!text)
        return FALSE;
    /* GLib's message would quote the line, which may be a secret. */
    if (!g_key_file_load_from_data(file, text, strlen(text), 0, NULL))
        return fail(error, ERR_INVALID, "%s has a line that is not [PROFILE], KEY = VALUE or a # comment",
                    path);
    if (!g_key_file_has_group(file, profile))
        return fail(error, ERR_INVALID, "%s has no profile [%s]", path, profile);
    fetched->keys =
        (AwsKeys){ .access_key = profile_field(file, profile, "aws_access_key_id", fetched->arena),
                   .secret_key = profile_field(file, profile, "aws_secret_access_key", fetched->arena),
                   .token = profile_field(file, profile, "aws_session_token", fetched->arena) };
    return TRUE;
}

static Source choose_source(const Aws *aws)
{
    static const struct {
        const char *variable;
        Source source;
    } sources[] = { { "AWS_ACCESS_KEY_ID", from_variables },
                    { "AWS_WEB_IDENTITY_TOKEN_FILE", from_web_identity },
                    { "AWS_CONTAINER_CREDENTIALS_FULL_URI", from_container },
                    { "AWS_EC2_METADATA_SERVICE_ENDPOINT", from_instance_role } };
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        if (variable(aws, sources[i].variable))
            return sources[i].source;
    g_autofree char *path = file_path(aws);
    return g_file_test(path, G_FILE_TEST_EXISTS) ? from_file : NULL;
}

Aws *aws_new(GError **error)
{
    g_autoptr(Aws) aws = g_new0(Aws, 1);
    aws->environment = g_get_environ();
    aws->http = http_client_new(either(variable(aws, "AWS_CA_BUNDLE"), ""), "", "");
    if ((aws->source = choose_source(aws)))
        return g_steal_pointer(&aws);
    g_autofree char *path = file_path(aws);
    error_set(error, ERR_INVALID,
              "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, write %s, or name "
              "another source (see docs/storage.md)",
              path);
    return NULL;
}

void aws_free(Aws *aws)
{
    http_client_free(aws->http);
    arena_free(aws->held.arena);
    g_clear_error(&aws->failure);
    g_strfreev(aws->environment);
    g_free(aws);
}

static gboolean is_word(const char *text)
{
    for (; *text; text++)
        if (!g_ascii_isgraph(*text))
            return FALSE;
    return TRUE;
}

static gboolean check_keys(AwsKeys *keys, GError **error)
{
    keys->token = either(keys->token, "");
    if (!keys->access_key || !*keys->access_key || !keys->secret_key || !*keys->secret_key)
        return fail(error, ERR_INVALID, "the access key or the secret key is missing");
    return (is_word(keys->access_key) && is_word(keys->secret_key) && is_word(keys->token)) ||
           fail(error, ERR_INVALID,
                "a key or the token has a space, a line end or a character that is not ASCII");
}

static gboolean renew(Aws *aws, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Fetched fetched = { .arena = arena };
    if (!aws->source(aws, &fetched, error) || !check_keys(&fetched.keys, error))
        return FALSE;
    g_autoptr(GDateTime) end =
        fetched.expiration ? g_date_time_new_from_iso8601(fetched.expiration, NULL) : NULL;
    int64_t left_ms = end ? g_date_time_to_unix(end) * 1000 - g_get_real_time() / 1000 : 0;
    aws->expire_at = end ? deadline_in(left_ms) : FOREVER;
    aws->renew_at = deadline_in(end ? MAX(left_ms / 2, RETRY_MS) : REREAD_MS);
    arena = aws->held.arena;
    aws->held = fetched;
    return TRUE;
}

/* While the old keys are valid, no other caller waits for the new ones, and a failed renewal is harmless. */
static gboolean renew_if_due(Aws *aws, GError **error)
{
    if (!deadline_passed(aws->renew_at) || (lock_is_held(&aws->renewing) && !deadline_passed(aws->expire_at)))
        return TRUE;
    int64_t asked_at = g_get_monotonic_time();
    g_autoptr(Held) turn = lock_take(&aws->renewing);
    if (!deadline_passed(aws->renew_at))
        return TRUE;
    /* Callers that have waited for a renewal share its failure, so that their timeouts do not add up. */
    if (!aws->failure || aws->failed_at <= asked_at) {
        g_clear_error(&aws->failure);
        if (renew(aws, &aws->failure))
            return TRUE;
        aws->failed_at = g_get_monotonic_time();
    }
    const GError *cause = aws->failure;
    if (deadline_passed(aws->expire_at))
        return fail(error, ERR_UNAVAILABLE, "get credentials for S3: %s", cause->message);
    log_warning("renew the credentials for S3: %s", cause->message);
    aws->renew_at = MIN(deadline_in(RETRY_MS), aws->expire_at);
    return TRUE;
}

gboolean aws_keys(Aws *aws, AwsKeys *keys, Arena *arena, GError **error)
{
    if (!renew_if_due(aws, error))
        return FALSE;
    const AwsKeys *held = &aws->held.keys;
    *keys = (AwsKeys){ .access_key = arena_strdup(arena, held->access_key),
                       .secret_key = arena_strdup(arena, held->secret_key),
                       .token = arena_strdup(arena, held->token) };
    return TRUE;
}

void aws_invalidate_keys(Aws *aws, const AwsKeys *keys)
{
    const AwsKeys *held = &aws->held.keys;
    if (g_str_equal(keys->secret_key, held->secret_key) && g_str_equal(keys->token, held->token))
        aws->renew_at = aws->expire_at = 0;
}
