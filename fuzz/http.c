/* HTTP/1: a stream yields the same messages however it is cut, and again after the bridge has rewritten
 * it. An input that starts with "HTTP" is parsed as a response. */
#include "bridge/inspect/http_message.h"

#include "fuzz/fuzz.h"

typedef struct {
    enum http_parser_type type;
    gboolean answers_head;
} ParseMode;

static void describe_headers(const GArray *headers, GString *out)
{
    for (guint i = 0; i < headers->len; i++)
        g_string_append_printf(out, "[%s][%s]\n", g_array_index(headers, Header, i).name,
                               g_array_index(headers, Header, i).value);
}

static char *describe(const HttpMessage *message)
{
    GString *out = g_string_new(NULL);
    g_autofree char *body = g_base64_encode((const guchar *)message->body->str, message->body->len);
    g_string_printf(out, "%s %u [%s] 1.%u chunked=%d\n", message->method, message->status, message->target,
                    message->parser.http_minor, message->is_chunked);
    describe_headers(message->headers, out);
    g_string_append_printf(out, "body=%s\n", body);
    describe_headers(message->trailers, out);
    return g_string_free(out, FALSE);
}

/* Describes the first message and writes it anew, or returns NULL if it is refused. */
static char *read_message(ParseMode mode, Binary *rest, size_t step, GString *written)
{
    g_auto(HttpMessage) message;
    http_message_init(&message, mode.type);
    message.has_no_body = mode.answers_head;
    while (message.stage != HTTP_ENDED) {
        Binary part = { MIN(step, rest->len), rest->data };
        g_autoptr(GError) ignored = NULL;
        if (!http_message_feed(&message, &part, &ignored))
            return NULL;
        fuzz_take(rest, part.data - rest->data);
    }
    if (written) {
        http_message_write_head(&message, written);
        http_message_write_body(&message, (Binary){ message.body->len, (uint8_t *)message.body->str },
                                written);
        http_message_write_end(&message, written);
    }
    return describe(&message);
}

static void check(ParseMode mode, Binary input)
{
    /* A malformed message may be refused under some ways of cutting only. The ways that accept it must
     * agree. */
    const size_t steps[] = { FUZZ_WHOLE, 1, fuzz_step(input) };
    g_autofree char *first = NULL;
    size_t first_left = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        Binary rest = input;
        g_autoptr(GString) written = g_string_new(NULL);
        g_autofree char *read = read_message(mode, &rest, steps[i], written);
        if (!read)
            continue;
        Binary anew = { written->len, (uint8_t *)written->str };
        g_autofree char *again = read_message(mode, &anew, FUZZ_WHOLE, NULL);
        g_assert_cmpstr(again, ==, read);
        g_assert(!anew.len);
        if (!first) {
            first = g_strdup(read);
            first_left = rest.len;
        }
        g_assert_cmpstr(read, ==, first);
        g_assert(rest.len == first_left);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary input = { size, (uint8_t *)data };
    gboolean is_response = size >= 4 && memcmp(data, "HTTP", 4) == 0;
    check((ParseMode){ .type = is_response ? HTTP_RESPONSE : HTTP_REQUEST }, input);
    if (is_response)
        check((ParseMode){ .type = HTTP_RESPONSE, .answers_head = TRUE }, input);
    return 0;
}
