#include "cli/importer/registry.h"

#include "common/crypto/pki.h"
#include "common/http/http.h"
#include "proto/limits.h"

#define DOCKER_HUB "registry-1.docker.io"
#define STALL_MS 60000
#define REFERENCE                                                                                            \
    "^(?:(?<host>(?:[\\w-]+(?:\\.[\\w-]+)+|localhost|\\[[0-9a-fA-F:]+\\])(?::\\d+)?|[\\w-]+:\\d+)/)?"        \
    "(?<repository>[a-z0-9][a-z0-9._-]*(?:/"                                                                 \
    "[a-z0-9][a-z0-9._-]*)*)(?::(?<tag>\\w[\\w.-]*))?(?:@(?<digest>.+))?\\z"
#define LOOPBACK "^(localhost|127(\\.\\d+){3}|\\[::1\\])(:\\d+)?\\z"
#define MANIFEST_TYPES "Accept: " OCI_INDEX ", " OCI_MANIFEST ", " DOCKER_INDEX ", " DOCKER_MANIFEST

G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpClient, http_client_free)

typedef struct {
    const ImportOptions *options;
    Arena *arena;
    HttpClient *http;
    const char *scheme, *host, *repository;
    const char *authorization; /* The whole Authorization header, or NULL. */
} Registry;

typedef struct {
    Stream stream;
    HttpCall *call;
    GBytes *chunk;
    gboolean is_unread; /* `chunk` is still the first chunk, which was read to get the status. */
} Response;

static gboolean read_response(Stream *stream, Binary *data, GError **error)
{
    Response *response = (Response *)stream;
    if (!response->is_unread) {
        g_clear_pointer(&response->chunk, g_bytes_unref);
        response->chunk = http_read_some(response->call, error);
    }
    response->is_unread = FALSE;
    *data = response->chunk ? binary_from_bytes(response->chunk) : (Binary){ 0 };
    return response->chunk != NULL;
}

static void clear_response(Stream *stream)
{
    http_call_free(((Response *)stream)->call);
    g_clear_pointer(&((Response *)stream)->chunk, g_bytes_unref);
}

static Stream *get(const Registry *registry, const char *url, const char *authorization, GError **error)
{
    HttpRequest request = { .url = url,
                            .headers =
                                (const char *[]){ MANIFEST_TYPES ", */*",
                                                  "User-Agent: torpor/" TORPOR_VERSION, authorization, NULL },
                            .limit_bytes = MIB,
                            .method = "GET",
                            .stall_ms = STALL_MS,
                            .is_browsing = TRUE };
    Response response = { .stream = { .read = read_response, .clear = clear_response },
                          .call = http_send(registry->http, &request),
                          .chunk = NULL,
                          .is_unread = TRUE };
    response.chunk = http_read_some(response.call, error);
    g_autoptr(Stream) stream = g_memdup2(&response, sizeof response);
    return response.chunk ? g_steal_pointer(&stream) : NULL;
}

static long status_of(const Stream *stream)
{
    return http_status(((const Response *)stream)->call);
}

/* Returns the response if its status is 200. Otherwise it frees the response and fails. */
static Stream *check_status(Stream *stream, const char *server, GError **error)
{
    long status = status_of(stream);
    if (status == 200)
        return stream;
    g_autoptr(GError) not_json = NULL;
    g_autoptr(json_t) body = oci_read_json(stream, &not_json);
    const char *message =
        json_string_value(json_object_get(json_array_get(json_object_get(body, "errors"), 0), "message"));
    error_set(error, status == 404 ? ERR_NOT_FOUND : ERR_PRECONDITION, "%s answered %ld%s%.200s%s", server,
              status, message ? ": " : "", message ? message : "",
              status == 401 || status == 403 ? "; check the name, and see --username" : "");
    return NULL;
}

/* ---- Logging in */

static char *parameter_of(const char *challenge, const char *name, Arena *arena)
{
    g_autoptr(GRegex) pattern = g_regex_new(arena_printf(arena, "[ ,]%s=(?|\"([^\"]*)\"|([^ ,]*))", name),
                                            G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(pattern, challenge, 0, &match) ? arena_take(arena, g_match_info_fetch(match, 1))
                                                        : "";
}

static const char *basic_header(const Registry *registry)
{
    const char *pair =
        arena_printf(registry->arena, "%s:%s", registry->options->username, registry->options->password);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return *registry->options->username ? arena_printf(registry->arena, "Authorization: Basic %s", encoded)
                                        : NULL;
}

static gboolean is_bearer(const char *challenge)
{
    return g_ascii_strncasecmp(challenge, "Bearer ", strlen("Bearer ")) == 0;
}

/* Returns the header that carries the token. `login` is the header for the token server, or NULL. */
static const char *fetch_token(const Registry *registry, const char *challenge, const char *scope,
                               const char *login, GError **error)
{
    const char *realm = parameter_of(challenge, "realm", registry->arena);
    if (!g_str_has_prefix(realm, "https://") &&
        !g_str_has_prefix(realm, arena_printf(registry->arena, "%s://", registry->scheme))) {
        error_set(error, ERR_PRECONDITION, "the registry's token server is not at an https address");
        return NULL;
    }
    g_autofree char *service =
        g_uri_escape_string(parameter_of(challenge, "service", registry->arena), NULL, FALSE);
    g_autofree char *escaped_scope = g_uri_escape_string(scope, ":/", FALSE);
    const char *url = arena_printf(registry->arena, "%s%cservice=%s&scope=%s", realm,
                                   strchr(realm, '?') ? '&' : '?', service, escaped_scope);
    Stream *response = get(registry, url, login, error);
    g_autoptr(json_t) answer =
        response && check_status(response, "it", error) ? oci_read_json(response, error) : NULL;
    const char *token =
        json_string_value(json_object_get(answer, "token") ?: json_object_get(answer, "access_token"));
    if (token && !strpbrk(token, "\r\n"))
        return arena_printf(registry->arena, "Authorization: Bearer %s", token);
    if (*error)
        g_prefix_error(error, "the registry's token server: ");
    else
        error_set(error, ERR_PRECONDITION, "the registry's token server has sent no token");
    return NULL;
}

static const char *pull_scope(const Registry *registry)
{
    return arena_printf(registry->arena, "repository:%s:pull", registry->repository);
}

/* Answers a challenge of the registry that the user has named. */
static gboolean log_in(Registry *registry, const char *challenge, GError **error)
{
    const char *login = basic_header(registry);
    registry->authorization =
        is_bearer(challenge) ? fetch_token(registry, challenge, pull_scope(registry), login, error) : login;
    return !*error;
}

/* Returns SCHEME://HOST:PORT, or an empty string for a malformed URL. */
static const char *origin_of(const char *url, Arena *arena)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_SCHEME_NORMALIZE, NULL);
    if (!uri || !g_uri_get_host(uri))
        return "";
    g_autofree char *host = g_ascii_strdown(g_uri_get_host(uri), -1);
    return arena_printf(arena, "%s://%s:%d", g_uri_get_scheme(uri), host, g_uri_get_port(uri));
}

static const char *challenge_of(const Stream *stream)
{
    return status_of(stream) == 401
               ? http_response_header(((const Response *)stream)->call, "WWW-Authenticate")
               : NULL;
}

/* Takes ownership of the response to a request for `url`. If a redirect has led to another server that
 * asks for a token, this repeats the request with an anonymous token. The password goes only to the
 * registry that the user has named. */
static Stream *answer_other_server(const Registry *registry, const char *url, Stream *taken, GError **error)
{
    g_autoptr(Stream) stream = taken;
    const char *challenge = challenge_of(stream);
    const char *target = challenge ? http_url(((Response *)stream)->call) : url;
    const char *origin = origin_of(target, registry->arena);
    if (!challenge || (*origin && g_str_equal(origin, origin_of(url, registry->arena))))
        return g_steal_pointer(&stream);
    const char *scope = parameter_of(challenge, "scope", registry->arena);
    const char *token = is_bearer(challenge) ? fetch_token(registry, challenge,
                                                           *scope ? scope : pull_scope(registry), NULL, error)
                                             : NULL;
    g_autoptr(Stream) second = token ? get(registry, target, token, error) : NULL;
    if (second && status_of(second) != 401)
        return g_steal_pointer(&second);
    if (!*error)
        error_set(error, ERR_PRECONDITION,
                  "it asks for a login; to log in there, name that host in the source");
    g_prefix_error(error, "the registry redirects to %s, which is given no password: ", origin);
    return NULL;
}

/* If the result holds a login challenge, that challenge comes from the registry that the user has named. */
static Stream *get_from_registry(const Registry *registry, const char *url, GError **error)
{
    Stream *response = get(registry, url, registry->authorization, error);
    return response ? answer_other_server(registry, url, response, error) : NULL;
}

/* A token may expire in the middle of an image, so any request may have to log in. */
static Stream *open_blob(void *context, const char *name, gboolean is_manifest, GError **error)
{
    Registry *registry = context;
    const char *url = arena_printf(registry->arena, "%s://%s/v2/%s/%s/%s", registry->scheme, registry->host,
                                   registry->repository, is_manifest ? "manifests" : "blobs", name);
    g_autoptr(Stream) first = get_from_registry(registry, url, error);
    if (!first)
        return NULL;
    const char *challenge = challenge_of(first);
    if (!challenge)
        return check_status(g_steal_pointer(&first), "the registry", error);
    if (!log_in(registry, challenge, error))
        return NULL;
    Stream *second = get_from_registry(registry, url, error);
    return second ? check_status(second, "the registry", error) : NULL;
}

static char *part_of(const GMatchInfo *match, const char *name, Arena *arena)
{
    g_autofree char *part = g_match_info_fetch_named(match, name);
    return arena_strdup(arena, part ? part : "");
}

/* As with Docker, a registry on this machine need not have TLS. */
static Stream *open_first(Registry *registry, const char *name, GError **error)
{
    Stream *stream = open_blob(registry, name, TRUE, error);
    if (!error_is(*error, ERR_UNAVAILABLE) || *registry->options->ca_file || registry->options->plain_http ||
        !g_regex_match_simple(LOOPBACK, registry->host, 0, 0) ||
        error_has_reason(*error, REASON_UNTRUSTED_CERTIFICATE))
        return stream;
    g_clear_error(error);
    registry->scheme = "http";
    return open_blob(registry, name, TRUE, error);
}

gboolean registry_load(ImportJob job, const char *reference, GError **error)
{
    Arena *arena = job.arena;
    g_autoptr(GRegex) pattern = g_regex_new(REFERENCE, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(pattern, reference, 0, &match))
        return fail(error, ERR_INVALID,
                    "it is not docker://[HOST/]REPOSITORY[:TAG][@DIGEST], with the repository in lower case");
    const char *tag = part_of(match, "tag", arena), *digest = part_of(match, "digest", arena);
    if (*digest && !digest_check_form(digest, error))
        return FALSE;
    g_autoptr(HttpClient) http = http_client_new(pki_trust_file(job.options->ca_file), "", "");
    Registry registry = { .options = job.options,
                          .arena = arena,
                          .http = http,
                          .scheme = job.options->plain_http ? "http" : "https",
                          .host = part_of(match, "host", arena),
                          .repository = part_of(match, "repository", arena) };
    if (g_strv_contains((const char *[]){ "", "docker.io", "index.docker.io", NULL }, registry.host)) {
        registry.host = DOCKER_HUB;
        if (!strchr(registry.repository, '/'))
            registry.repository = arena_printf(arena, "library/%s", registry.repository);
    }
    job.origin = (Origin){ .open_file = NULL, .open_blob = open_blob, .context = &registry };
    Stream *first = open_first(&registry, *digest ? digest : *tag ? tag : "latest", error);
    if (!first)
        return FALSE;
    g_autoptr(json_t) document = oci_read_json(*digest ? stream_verified(first, digest) : first, error);
    return document && oci_load(&job, document, error);
}
