/* A store in an S3 bucket. Every request can be repeated, since an object's content never changes. */
#include "common/crypto/crypto.h"
#include "common/store/backend.h"
#include "common/store/bucket.h"
#include "common/store/xml.h"
#include "proto/limits.h"

#define ATTEMPTS 10
#define FIRST_PAUSE_MS 25
#define LONGEST_PAUSE_MS 1000
/* No attempt begins later than this after the first. */
#define RETRY_TIMEOUT_MS 60000
#define ERROR_BODY_LIMIT_BYTES (64 * KIB)
#define LISTING_LIMIT_BYTES (8 * MIB)

typedef struct {
    Store store;
    Arena *arena;
    Aws *aws;
    Bucket bucket;
} S3;

typedef struct {
    const char *method;
    const char *url;
    const char *range_header; /* May be NULL. */
    Binary body;
    size_t limit_bytes;
    char *body_sha256;
} Request;

static gboolean hash_body(void *arg, GError **error)
{
    Request *request = arg;
    request->body_sha256 = digest_hex(request->body);
    return TRUE;
}

typedef enum {
    ANSWER_FINAL,
    ANSWER_MAY_PASS,
    ANSWER_REFUSES_KEYS,
} Answer;

static Answer judge(long status, GBytes *body, Arena *arena, GError **error)
{
    const char *code = xml_find(body, "Code", arena);
    if (g_str_equal(code, "NoSuchKey"))
        error_set(error, ERR_NOT_FOUND, "the store has no such object");
    else if (status == 416)
        error_set(error, ERR_DAMAGED, "damaged: it has the wrong length");
    else /* If the bucket is missing or access is denied, its objects are unavailable and not lost. */
        error_set(error, ERR_UNAVAILABLE, "the store answered %s", aws_describe_failure(status, body, arena));
    static const char *const passing[] = { "RequestTimeout", "IncompleteBody", "OperationAborted", NULL };
    if (status >= 500 || status == 408 || status == 429 || g_strv_contains(passing, code))
        return ANSWER_MAY_PASS;
    /* ExpiredToken, InvalidToken and TokenRefreshRequired come with a 400. */
    return status == 403 || strstr(code, "Token") ? ANSWER_REFUSES_KEYS : ANSWER_FINAL;
}

static Answer attempt(const S3 *s3, const Request *request, GBytes **result, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    AwsKeys keys;
    if (!aws_keys(s3->aws, &keys, arena, error))
        return ANSWER_REFUSES_KEYS;
    const char *headers[5] = { arena_printf(arena, "x-amz-content-sha256: %s", request->body_sha256) },
               **next = &headers[1];
    if (*keys.token)
        *next++ = arena_printf(arena, "x-amz-security-token: %s", keys.token);
    if (request->body.data)
        *next++ = "Content-Type: application/octet-stream";
    *next = request->range_header;

    g_autoptr(HttpCall) call = http_send(
        aws_http(s3->aws), &(HttpRequest){ .url = request->url,
                                           .headers = headers,
                                           .body = request->body,
                                           .timeout_ms = 0,
                                           .limit_bytes = MAX(request->limit_bytes, ERROR_BODY_LIMIT_BYTES),
                                           .method = request->method,
                                           .stall_ms = (int64_t)s3->bucket.stall_ms,
                                           .signature_scope = s3->bucket.scope,
                                           .access_key = keys.access_key,
                                           .secret_key = keys.secret_key });
    g_autoptr(GBytes) body = http_read_all(call, error);
    if (error_is(*error, ERR_EXHAUSTED) && http_status(call) / 100 != 2) {
        g_clear_error(error); /* A proxy's long error page does not mean that the object is too large. */
        body = g_bytes_new(NULL, 0);
    } else if (error_is(*error, ERR_EXHAUSTED)) {
        error_recode(error, ERR_DAMAGED);
        g_prefix_error(error, "damaged: it has the wrong length: ");
        return ANSWER_FINAL;
    }
    if (!body)
        return ANSWER_MAY_PASS;
    if (http_status(call) / 100 == 2) {
        *result = g_steal_pointer(&body);
        return ANSWER_FINAL;
    }
    Answer answer = judge(http_status(call), body, arena, error);
    if (answer == ANSWER_REFUSES_KEYS)
        aws_invalidate_keys(s3->aws, &keys);
    return answer;
}

static GBytes *send_request(const S3 *s3, Request request, GError **error)
{
    if (!(request.body.len > MIB ? loop_offload(hash_body, &request, error) : hash_body(&request, error)))
        return NULL;
    G_GNUC_UNUSED g_autofree char *hash = request.body_sha256;
    int64_t deadline = deadline_in(RETRY_TIMEOUT_MS), pause_ms = FIRST_PAUSE_MS;
    for (int attempts = 1, refusals = 0;; attempts++) {
        g_autoptr(GError) cause = NULL;
        GBytes *result = NULL;
        Answer answer = attempt(s3, &request, &result, &cause);
        refusals += answer == ANSWER_REFUSES_KEYS;
        if (result)
            return result;
        if (answer == ANSWER_FINAL || refusals > 1 || attempts == ATTEMPTS || deadline_passed(deadline) ||
            !coro_back_off(&pause_ms, LONGEST_PAUSE_MS)) {
            if (answer == ANSWER_MAY_PASS)
                g_prefix_error(&cause, "after %d attempts: ", attempts);
            g_propagate_error(error, g_steal_pointer(&cause));
            return NULL;
        }
    }
}

static char *object_url(const S3 *s3, const char *key)
{
    return g_strconcat(s3->bucket.url, s3->bucket.prefix, key, NULL);
}

static gboolean s3_put(Store *store, const char *key, Binary data, GError **error)
{
    g_autofree char *url = object_url((S3 *)store, key);
    g_autoptr(GBytes) answer = send_request((S3 *)store,
                                            (Request){ .method = "PUT",
                                                       .url = url,
                                                       .range_header = NULL,
                                                       .body = data.len ? data : binary_from_string("") },
                                            error);
    return answer != NULL;
}

static GBytes *s3_get(Store *store, const char *key, StoreRange range, GError **error)
{
    g_autofree char *url = object_url((S3 *)store, key);
    g_autofree char *header =
        range.whole ? NULL
                    : g_strdup_printf("Range: bytes=%zu-%zu", range.offset, range.offset + range.length - 1);
    g_autoptr(GBytes) data = send_request(
        (S3 *)store,
        (Request){ .method = "GET", .url = url, .range_header = header, .limit_bytes = range.length }, error);
    if (!data)
        return NULL;
    size_t size = g_bytes_get_size(data);
    if (range.whole ? size <= range.length : size == range.length)
        return g_steal_pointer(&data);
    error_set(error, ERR_DAMAGED, "damaged: it has the wrong length; %zu bytes have come", size);
    return NULL;
}

static gboolean s3_remove(Store *store, const char *key, GError **error)
{
    g_autofree char *url = object_url((S3 *)store, key);
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) answer = send_request((S3 *)store, (Request){ .method = "DELETE", .url = url }, &cause);
    return answer || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

typedef struct {
    const S3 *s3;
    gboolean folders;
    GArray *items;
    char *token;
    gboolean is_listing, is_truncated;
    uint64_t size_bytes; /* The two parts of an item, which come in either order. */
    char *key;
    int parts;
} Listing;

static void add_item(Listing *listing, const char *key)
{
    if (!g_str_has_prefix(key, listing->s3->bucket.prefix))
        return;
    StoreItem item = { .key = g_strdup(key + strlen(listing->s3->bucket.prefix)),
                       .size_bytes = listing->size_bytes };
    g_array_append_val(listing->items, item);
}

static void read_listing(void *arg, const char *parent, const char *element, const char *text)
{
    Listing *listing = arg;
    gboolean in_object = !listing->folders && g_str_equal(parent, "Contents");
    if (g_str_equal(element, "IsTruncated")) {
        listing->is_listing = TRUE;
        listing->is_truncated = g_str_equal(text, "true");
    } else if (g_str_equal(element, "NextContinuationToken") && !listing->token) {
        listing->token = g_uri_escape_string(text, NULL, FALSE);
    } else if (listing->folders && g_str_equal(parent, "CommonPrefixes") && g_str_equal(element, "Prefix")) {
        add_item(listing, text);
    } else if (in_object && g_str_equal(element, "Key") && !listing->key) {
        listing->key = g_strdup(text);
        listing->parts++;
    } else if (in_object && g_str_equal(element, "Size")) {
        listing->size_bytes = g_ascii_strtoull(text, NULL, 10);
        listing->parts++;
    }
    if (listing->parts == 2 && listing->key) {
        add_item(listing, listing->key);
        g_clear_pointer(&listing->key, g_free);
        listing->parts = 0;
    }
}

/* libcurl signs the query as it is given, so that must be sorted and encoded as SigV4 has it. */
static char *listing_url(const S3 *s3, const char *prefix, gboolean folders, const char *token)
{
    g_autofree char *whole = g_strconcat(s3->bucket.prefix, prefix, NULL),
                    *escaped = g_uri_escape_string(whole, NULL, FALSE);
    return g_strconcat(s3->bucket.url, "?", token ? "continuation-token=" : "", token ? token : "",
                       token ? "&" : "", folders ? "delimiter=%2F&" : "", "list-type=2&prefix=", escaped,
                       NULL);
}

static gboolean s3_list(Store *store, const char *prefix, gboolean folders, GArray *items, GError **error)
{
    const S3 *s3 = (S3 *)store;
    for (g_autofree char *token = NULL;;) {
        g_autofree char *url = listing_url(s3, prefix, folders, token);
        g_autoptr(GBytes) page = send_request(
            s3, (Request){ .method = "GET", .url = url, .limit_bytes = LISTING_LIMIT_BYTES }, error);
        if (!page)
            return FALSE;
        Listing listing = { .s3 = s3, .folders = folders, .items = items };
        g_autoptr(GError) ignored = NULL;
        gboolean parsed = xml_read(page, read_listing, &listing, &ignored);
        g_free(listing.key);
        g_free(token);
        token = listing.token;
        if (!parsed || !listing.is_listing || (listing.is_truncated && !token))
            return fail(error, ERR_UNAVAILABLE, "the store's answer is not a listing of S3");
        if (!listing.is_truncated)
            return TRUE;
    }
}

static void s3_free(Store *store)
{
    S3 *s3 = (S3 *)store;
    g_clear_pointer(&s3->aws, aws_free);
    arena_free(s3->arena);
}

Store *s3_store_open(const char *url, GError **error)
{
    Arena *arena = arena_new();
    S3 *s3 = arena_alloc(arena, sizeof *s3);
    *s3 = (S3){
        .store = { .put = s3_put, .get = s3_get, .remove = s3_remove, .list = s3_list, .free = s3_free },
        .arena = arena
    };
    if ((s3->aws = aws_new(error)) && bucket_locate(&s3->bucket, url, s3->aws, arena, error))
        return &s3->store;
    error_recode(error, ERR_INVALID);
    /* The message does not repeat the URL, because someone may have put keys into it. */
    g_prefix_error(error, "the S3 store: ");
    s3_free(&s3->store);
    return NULL;
}
