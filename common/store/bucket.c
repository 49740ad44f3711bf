#include "common/store/bucket.h"

#include "common/base/text.h"

#define STALL_MS 10000

typedef struct {
    const char *endpoint, *region, *style, *stall;
} Options;

static gboolean read_options(const char *query, Options *options, Arena *arena, GError **error)
{
    static const char *const names[] = { "endpoint", "region", "style", "stall" };
    const char **values[] = { &options->endpoint, &options->region, &options->style, &options->stall };
    GUriParamsIter iterator;
    g_uri_params_iter_init(&iterator, query, -1, "&", G_URI_PARAMS_NONE);
    for (char *name, *value; g_uri_params_iter_next(&iterator, &name, &value, error);) {
        g_autofree char *given = name;
        size_t i = 0;
        while (i < G_N_ELEMENTS(names) && !g_str_equal(given, names[i]))
            i++;
        value = arena_take(arena, value);
        if (i == G_N_ELEMENTS(names))
            return fail(error, ERR_INVALID, "its options are endpoint, region, style and stall");
        *values[i] = value;
    }
    return !*error;
}

static gboolean is_made_of(const char *text, const char *signs)
{
    g_autofree char *allowed = g_strconcat(G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, signs, NULL);
    return !text[strspn(text, allowed)];
}

/* Chooses the path style for a bucket with dots in its name, which would not match the certificate of a
 * virtual host, and for servers other than AWS, which mostly lack DNS names for buckets. */
static gboolean choose_url(Bucket *where, const char *bucket, const Options *options, Arena *arena,
                           GError **error)
{
    const char *style = options->style                             ? options->style
                        : options->endpoint || strchr(bucket, '.') ? "path"
                                                                   : "virtual";
    const char *endpoint = options->endpoint
                               ? options->endpoint
                               : arena_printf(arena, "https://s3.%s.amazonaws.com", options->region);
    g_autoptr(GUri) uri = g_uri_parse(endpoint, G_URI_FLAGS_NONE, NULL);
    if (!uri || !g_uri_get_host(uri) || !*g_uri_get_host(uri) || strlen(g_uri_get_path(uri)) > 1 ||
        !g_strv_contains((const char *[]){ "http", "https", NULL }, g_uri_get_scheme(uri)))
        return fail(error, ERR_INVALID, "its endpoint must be http://HOST[:PORT] or https://HOST[:PORT]");
    gboolean in_path = g_str_equal(style, "path");
    if (!in_path && !g_str_equal(style, "virtual"))
        return fail(error, ERR_INVALID, "its style must be path or virtual");
    const char *host = g_uri_get_host(uri);
    where->url = arena_take(
        arena, g_uri_join(G_URI_FLAGS_NONE, g_uri_get_scheme(uri), NULL,
                          in_path ? host : arena_printf(arena, "%s.%s", bucket, host), g_uri_get_port(uri),
                          in_path ? arena_printf(arena, "/%s/", bucket) : "/", NULL, NULL));
    return TRUE;
}

gboolean bucket_locate(Bucket *where, const char *url, const Aws *aws, Arena *arena, GError **error)
{
    *where = (Bucket){ .stall_ms = STALL_MS };
    g_autofree char *bucket = NULL, *path = NULL, *query = NULL, *user = NULL;
    if (!g_uri_split(url, G_URI_FLAGS_ENCODED, NULL, &user, &bucket, &(int){ 0 }, &path, &query, NULL,
                     NULL) ||
        user || !*bucket || !is_made_of(bucket, "._-"))
        return fail(error, ERR_INVALID, "it must be s3://BUCKET or s3://BUCKET/PREFIX");
    if (!is_made_of(path, "._/-") || strstr(path, "/.") || strstr(path, "//"))
        return fail(error, ERR_INVALID, "its prefix must be names of letters, digits, '.', '_' and '-'");
    where->prefix =
        strlen(path) > 1 ? arena_printf(arena, "%s%s", path + 1, g_str_has_suffix(path, "/") ? "" : "/") : "";
    Options options = { .endpoint = aws_endpoint(aws, "S3"), .region = aws_region(aws) };
    if ((query && !read_options(query, &options, arena, error)) ||
        (options.stall && !duration_parse(options.stall, &where->stall_ms, error)))
        return FALSE;
    if (!where->stall_ms)
        return fail(error, ERR_INVALID, "its stall cannot be zero; write a longer time, or never");
    if (!*options.region || !is_made_of(options.region, "-"))
        return fail(error, ERR_INVALID, "its region must be a name such as eu-west-1");
    where->scope = arena_printf(arena, "aws:amz:%s:s3", options.region);
    return choose_url(where, bucket, &options, arena, error);
}
