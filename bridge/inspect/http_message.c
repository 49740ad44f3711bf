#include "bridge/inspect/http_message.h"

#include "common/policy/credential.h"

#define LIMIT_HEADERS 256

static int refuse(HttpMessage *message, const char *problem)
{
    message->problem = problem;
    return -1;
}

static const char *keep(HttpMessage *message, GString *text)
{
    const char *kept = g_string_chunk_insert_len(message->texts, text->str, (gssize)text->len);
    g_string_truncate(text, 0);
    return kept;
}

static int end_header(HttpMessage *message)
{
    if (!message->name->len)
        return 0;
    GArray *list = message->stage == HTTP_IN_HEAD ? message->headers : message->trailers;
    if (!text_is_token(message->name->str) || strlen(message->value->str) != message->value->len ||
        !text_is_field(message->value->str))
        return refuse(message, "a header is malformed");
    if (list->len == LIMIT_HEADERS)
        return refuse(message, "it has more headers than the limit of " G_STRINGIFY(LIMIT_HEADERS));
    g_string_truncate(message->value, strlen(g_strchomp(message->value->str)));
    Header header = { .name = keep(message, message->name), .value = keep(message, message->value) };
    g_array_append_val(list, header);
    message->in_value = FALSE;
    return 0;
}

static int on_line(http_parser *parser, const char *data, size_t size)
{
    g_string_append_len(((HttpMessage *)parser->data)->line, data, (gssize)size);
    return 0;
}

static int on_name(http_parser *parser, const char *data, size_t size)
{
    HttpMessage *message = parser->data;
    if (message->in_value && end_header(message) < 0)
        return -1;
    g_string_append_len(message->name, data, (gssize)size);
    return 0;
}

static int on_value(http_parser *parser, const char *data, size_t size)
{
    HttpMessage *message = parser->data;
    message->in_value = TRUE;
    g_string_append_len(message->value, data, (gssize)size);
    return 0;
}

static guint count_headers(const HttpMessage *message, const char *name)
{
    guint count = 0;
    for (guint i = 0; i < message->headers->len; i++)
        count += g_ascii_strcasecmp(g_array_index(message->headers, Header, i).name, name) == 0;
    return count;
}

/* Returns what is wrong with the message's framing, or NULL. The next server must find the same end of the
 * message in the headers as the parser has found. */
static const char *check_framing(const HttpMessage *message)
{
    const http_parser *parser = &message->parser;
    const char *coding = http_message_header(message, "transfer-encoding"),
               *length = http_message_header(message, "content-length");
    guint64 bytes = 0;
    if (count_headers(message, "transfer-encoding") + count_headers(message, "content-length") > 1)
        return "it gives its length in more than one way";
    if (coding ? g_ascii_strcasecmp(coding, "chunked") != 0 || !message->is_chunked || !parser->http_minor
               : message->is_chunked)
        return "its Transfer-Encoding is not plain \"chunked\" of HTTP/1.1";
    if (length ? !g_ascii_string_to_unsigned(length, 10, 0, G_MAXINT64, &bytes, NULL) ||
                     bytes != parser->content_length
               : parser->flags & F_CONTENTLENGTH)
        return "its Content-Length is malformed";
    if (http_message_header_lists(message, "connection", "content-length") ||
        http_message_header_lists(message, "connection", "transfer-encoding"))
        return "its Connection header would remove its length";
    return NULL;
}

static const char *check_head(const HttpMessage *message)
{
    if (message->parser.http_major != 1 || message->parser.http_minor > 1)
        return "it is neither HTTP/1.1 nor HTTP/1.0";
    if (!text_is_field(message->target))
        return "its first line has a control character";
    if (message->parser.type == HTTP_RESPONSE)
        return check_framing(message);
    if (strchr(message->target, '\t') || (*message->target != '/' && !g_str_equal(message->target, "*")))
        return "its target is not a path; the bridge needs no proxy settings";
    if (count_headers(message, "host") > 1 || http_message_header_lists(message, "connection", "host"))
        return "it has no single Host";
    return check_framing(message);
}

static int on_head_end(http_parser *parser)
{
    HttpMessage *message = parser->data;
    if (end_header(message) < 0)
        return -1;
    message->method = http_method_str(parser->method);
    message->target = keep(message, message->line);
    message->status = parser->status_code;
    message->is_chunked = (parser->flags & F_CHUNKED) != 0;
    message->is_upgrade = parser->upgrade;
    if ((message->problem = check_head(message)))
        return -1;
    message->has_no_body |= message->status / 100 == 1 || message->status == 204 || message->status == 304;
    message->stage = HTTP_IN_BODY;
    http_parser_pause(parser, 1);
    return message->has_no_body;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
    g_string_append_len(((HttpMessage *)parser->data)->body, data, (gssize)size);
    return 0;
}

static int on_end(http_parser *parser)
{
    HttpMessage *message = parser->data;
    if (end_header(message) < 0)
        return -1;
    message->keeps_alive = http_should_keep_alive(parser);
    message->stage = HTTP_ENDED;
    http_parser_pause(parser, 1);
    return 0;
}

void http_message_init(HttpMessage *message, enum http_parser_type type)
{
    *message = (HttpMessage){ .headers = g_array_new(FALSE, FALSE, sizeof(Header)),
                              .trailers = g_array_new(FALSE, FALSE, sizeof(Header)),
                              .body = g_string_new(NULL),
                              .texts = g_string_chunk_new(1000),
                              .line = g_string_new(NULL),
                              .name = g_string_new(NULL),
                              .value = g_string_new(NULL),
                              .parser.data = message };
    http_parser_init(&message->parser, type);
}

void http_message_reset(HttpMessage *message)
{
    message->stage = HTTP_IN_HEAD;
    g_array_set_size(message->headers, 0);
    g_array_set_size(message->trailers, 0);
    g_string_chunk_clear(message->texts);
    http_parser_init(&message->parser, message->parser.type);
}

void http_message_clear(HttpMessage *message)
{
    g_array_unref(message->headers);
    g_array_unref(message->trailers);
    g_string_chunk_free(message->texts);
    GString *strings[] = { message->body, message->line, message->name, message->value };
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
        g_string_free(strings[i], TRUE);
}

gboolean http_message_feed(HttpMessage *message, Binary *input, GError **error)
{
    static const http_parser_settings settings = { .on_url = on_line,
                                                   .on_status = on_line,
                                                   .on_header_field = on_name,
                                                   .on_header_value = on_value,
                                                   .on_headers_complete = on_head_end,
                                                   .on_body = on_body,
                                                   .on_message_complete = on_end };
    http_parser *parser = &message->parser;
    http_parser_pause(parser, 0);
    size_t taken = http_parser_execute(parser, &settings, (const char *)input->data, input->len);
    enum http_errno code = HTTP_PARSER_ERRNO(parser);
    if (code != HPE_OK && code != HPE_PAUSED)
        return fail(error, ERR_INVALID, "%s",
                    message->problem ? message->problem : http_errno_description(code));
    if (!input->len)
        return message->stage == HTTP_ENDED || fail(error, ERR_UNAVAILABLE, "the connection has been closed");
    *input = (Binary){ input->len - taken, input->data + taken };
    return TRUE;
}

const char *http_message_header(const HttpMessage *message, const char *name)
{
    for (guint i = 0; i < message->headers->len; i++)
        if (g_ascii_strcasecmp(g_array_index(message->headers, Header, i).name, name) == 0)
            return g_array_index(message->headers, Header, i).value;
    return NULL;
}

gboolean http_message_header_lists(const HttpMessage *message, const char *name, const char *word)
{
    for (guint i = 0; i < message->headers->len; i++) {
        const Header *header = &g_array_index(message->headers, Header, i);
        if (g_ascii_strcasecmp(header->name, name) != 0)
            continue;
        g_assert(header->value);
        for (const char *item = header->value; *item; item += strspn(item, ",; \t")) {
            size_t length = strcspn(item, ",; \t");
            if (length == strlen(word) && g_ascii_strncasecmp(item, word, length) == 0)
                return TRUE;
            item += length;
        }
    }
    return FALSE;
}

/* Removes all headers of that name. Returns the position of the first, or the end of the list if there was
 * none. */
static guint remove_all(HttpMessage *message, const char *name)
{
    guint first = G_MAXUINT;
    for (guint i = message->headers->len; i--;)
        if (g_ascii_strcasecmp(g_array_index(message->headers, Header, i).name, name) == 0)
            g_array_remove_index(message->headers, first = i);
    return MIN(first, message->headers->len);
}

void http_message_remove_header(HttpMessage *message, const char *name)
{
    remove_all(message, name);
}

void http_message_set_header(HttpMessage *message, const char *name, const char *value)
{
    g_array_insert_vals(message->headers, remove_all(message, name),
                        &(Header){ .name = name, .value = value }, 1);
}

static void write_headers(const GArray *headers, GString *out)
{
    for (guint i = 0; i < headers->len; i++) {
        const Header *header = &g_array_index(headers, Header, i);
        g_string_append(g_string_append(out, header->name), ": ");
        g_string_append(g_string_append(out, header->value), "\r\n");
    }
    g_string_append(out, "\r\n");
}

void http_message_write_head(const HttpMessage *message, GString *out)
{
    const char *version = message->parser.http_minor ? "HTTP/1.1" : "HTTP/1.0";
    if (message->parser.type == HTTP_REQUEST) {
        g_string_append_c(g_string_append(out, message->method), ' ');
        g_string_append(g_string_append_c(g_string_append(out, message->target), ' '), version);
    } else {
        g_string_append_printf(out, "%s %03u ", version, message->status);
        g_string_append(out, message->target);
    }
    write_headers(message->headers, g_string_append(out, "\r\n"));
}

void http_message_write_body(const HttpMessage *message, Binary part, GString *out)
{
    gboolean framed = message->is_chunked && part.len;
    if (framed)
        g_string_append_printf(out, "%zx\r\n", part.len);
    g_string_append_len(out, (const char *)part.data, (gssize)part.len);
    if (framed)
        g_string_append(out, "\r\n");
}

void http_message_write_end(const HttpMessage *message, GString *out)
{
    if (message->is_chunked && !message->has_no_body)
        write_headers(message->trailers, g_string_append(out, "0\r\n"));
}
