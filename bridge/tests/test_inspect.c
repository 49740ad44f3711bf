#include <openssl/ssl.h>

#include "bridge/inspect/dns.h"
#include "bridge/inspect/frames.h"
#include "bridge/inspect/http_message.h"
#include "bridge/inspect/mask.h"
#include "bridge/inspect/meter.h"
#include "bridge/inspect/sniff.h"
#include "common/testing/testing.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define SECRET "sk-sk-secret"

static Binary part_of(const char *text, size_t from, size_t size)
{
    return (Binary){ MIN(size, strlen(text) - from), (uint8_t *)text + from };
}

/* Returns the first request in `text` as the bridge would pass it on, when the text arrives in pieces of
 * `piece` bytes. */
static const char *rewrite(const char *text, size_t piece, GError **error)
{
    g_auto(HttpMessage) request;
    g_autoptr(GString) out = g_string_new(NULL);
    http_message_init(&request, HTTP_REQUEST);
    for (size_t at = 0; request.stage != HTTP_ENDED;) {
        Binary input = part_of(text, at, piece);
        HttpStage before = request.stage;
        if (!http_message_feed(&request, &input, error))
            return NULL;
        at = (char *)input.data - text;
        if (before == HTTP_IN_HEAD && request.stage != before)
            http_message_write_head(&request, out);
    }
    http_message_write_body(&request, binary_from_string(request.body->str), out);
    http_message_write_end(&request, out);
    return arena_strdup(testing_arena(), out->str);
}

static void test_a_request_is_the_same_however_it_is_cut(void **state)
{
    const char *cases[][2] = {
        { "GET /a?b=%20 HTTP/1.1\r\nHost: a\r\nX-Empty: \r\nx-Twice: 1\r\nx-Twice: é\r\n\r\n" },
        { POST "Content-Length: 3\r\n\r\nabc" },
        { POST "Content-Length: 3\r\n\r\nabcGET /next", POST "Content-Length: 3\r\n\r\nabc" },
        { POST "Transfer-Encoding: chunked\r\n\r\n1;x=y\r\na\r\n02\r\nbc\r\n0\r\nSum: 1\r\n\r\n",
          POST "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nSum: 1\r\n\r\n" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (size_t piece = 1; piece <= strlen(cases[i][0]); piece++) {
            const char *written = NULL;
            assert_ok(written = rewrite(cases[i][0], piece, &error));
            assert_string_equal(written, cases[i][1] ? cases[i][1] : cases[i][0]);
        }
    }
}

static void test_ambiguous_framing_is_refused(void **state)
{
    const char *cases[] = {
        POST "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
        POST "Content-Length: +1\r\n\r\na",
        POST "Content-Length: 1 1\r\n\r\naaaaaaaaaaa",
        POST "Content-Length : 1\r\n\r\na",
        POST "Content-Length:\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\n\r\n-1\r\n",
        POST "Connection: Content-Length\r\nContent-Length: 1\r\n\r\na",
        POST "Host: b\r\n\r\n",
        POST "X: a\x01\r\n\r\n",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "CONNECT b:443 HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /\r\n\r\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        for (size_t piece = 1; piece <= strlen(cases[i]); piece++)
            assert_fails(rewrite(cases[i], piece, &error), ERR_INVALID, "");
    g_autofree char *filler = g_strnfill(100000, 'a'), *endless = g_strconcat(POST "X: ", filler, NULL);
    assert_fails(rewrite(endless, 1000, &error), ERR_INVALID, "too many header bytes");
}

/* Returns what the mask passes on of a text that arrives in pieces of `piece` bytes. */
static const char *mask_pieces(Mask *mask, const char *text, size_t piece)
{
    g_autoptr(GString) out = g_string_new(NULL);
    for (size_t at = 0; at < strlen(text); at += piece) {
        Binary safe = mask_stream(mask, part_of(text, at, piece), at + piece >= strlen(text));
        g_string_append_len(out, (char *)safe.data, (gssize)safe.len);
    }
    return arena_strdup(testing_arena(), out->str);
}

static void test_an_echo_is_masked_however_it_is_cut(void **state)
{
    const char *text = "s sk-" SECRET SECRET " sk-sk-sec c2VjcmV0 sk-sk";
    const char *masked = "s sk-************************ sk-sk-sec ******** sk-sk";
    g_autoptr(Mask) mask = mask_new((const char *[]){ SECRET, "c2VjcmV0", NULL });
    for (size_t piece = 1; piece <= strlen(text); piece++) {
        const char *out = mask_pieces(mask, text, piece);
        assert_int_equal(strlen(out), strlen(text));
        for (size_t i = 0; out[i]; i++) {
            gboolean may_show = piece < strlen(text) && (i - 5 < 3 || i - 17 < 3 || i - 40 < 3);
            assert_true(out[i] == masked[i] || (may_show && out[i] == text[i]));
        }
    }
}

static void test_echoes_that_overlap_are_all_masked(void **state)
{
    const struct {
        const char *patterns[3], *text, *masked;
    } cases[] = {
        { { "key-1-key" }, "key-1-key-1-key-1-", "***************-1-" },
        { { "first-both", "both-second" }, "first-both-second.", "*****************." },
        { { "both-second", "first-both" }, "first-both-second.", "*****************." },
        { { "inner", "the-inner-part" }, "the-inner-part, the-inner", "**************, the-*****" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Mask) mask = mask_new(cases[i].patterns);
        char *whole = arena_strdup(testing_arena(), cases[i].text);
        mask_text(mask, whole);
        assert_string_equal(whole, cases[i].masked);
        for (size_t piece = 1; piece <= strlen(whole); piece++) {
            size_t may_show = piece <= 3 ? 3 : 0;
            assert_string_equal(mask_pieces(mask, cases[i].text, piece) + may_show, whole + may_show);
        }
    }
}

static void test_masking_holds_back_only_what_may_be_an_echo(void **state)
{
    g_autoptr(Mask) mask = mask_new((const char *[]){ SECRET, "abcd-abcd", NULL });
    assert_int_equal(mask_stream(mask, binary_from_string("data: a\n\n"), FALSE).len, 9);
    assert_int_equal(mask_stream(mask, binary_from_string("tasks"), FALSE).len, 5);
    assert_int_equal(mask_stream(mask, binary_from_string(" sk-sk"), FALSE).len, 1);
    assert_int_equal(mask_stream(mask, binary_from_string("y"), FALSE).len, 6);
    assert_int_equal(mask_stream(mask, binary_from_string("abcd-abcd"), FALSE).len, 9);
}

static void test_tokens_are_counted_however_a_reply_is_cut(void **state)
{
    const struct {
        const char *reply;
        gboolean is_stream;
        Tokens tokens;
    } cases[] = {
        { "{\"model\":\"m\",\"usage\":{\"input_tokens\":7,\"cache_read_input_tokens\":100,\"cache_creation\":"
          "{\"a\":1},\"output_tokens\":3}}",
          FALSE,
          { 107, 3 } },
        { "{\"usage\" : {\n \"prompt_tokens\": 5, \"completion_tokens\": 2, \"total_tokens\": 7}}",
          FALSE,
          { 5, 2 } },
        { "data: {\"message\":{\"model\":\"m\",\"usage\":{\"input_tokens\":9,\"output_tokens\":1}}}\n\ndata: "
          "{\"delta\":{}}\n\n"
          "data: {\"delta\":{},\"usage\":{\"output_tokens\":40}}\n\n",
          TRUE,
          { 9, 40 } },
        { "data: {\"model\":\"m\",\"delta\":{},\"usage\":null}\n\ndata: "
          "{\"usage\":{\"prompt_tokens\":4,\"completion_tokens\":6}}\n\n",
          TRUE,
          { 4, 6 } },
        /* The client asked for no count, so the tokens are estimated. */
        { "data: {\"model\":\"m\",\"delta\":{}}\n\ndata: {\"delta\":{}}\n\n", TRUE, { 100, 2, 102 } },
        /* Text that the model writes cannot lower the count. */
        { "{\"text\":\"\\\"usage\\\":{\\\"input_tokens\\\":99}\",\"input\":{\"usage\":{\"a\":\"{\"}},"
          "\"usage\":{\"input_tokens\":8,"
          "\"output_tokens\":8},\"more\":{\"usage\":{\"input_tokens\":-5,\"output_tokens\":1}}}",
          FALSE,
          { 8, 8 } },
        /* The model's text cannot raise the count either, and neither can an item of a list. */
        { "{\"data\":[{\"usage\":{\"input_tokens\":99}}],\"tool\":{\"usage\":{\"input_tokens\":99}},"
          "\"message\":[{\"usage\":{\"input_tokens\":99}}]}",
          FALSE,
          { 0 } },
        { "[{\"usage\":{\"input_tokens\":99}},\"usage\",{\"input_tokens\":99}]", FALSE, { 0 } },
        { ": \"{\r\n\r\ndata: "
          "{\"a\":\"\\\\\",\"response\":{\"usage\":{\"input_tokens\":2,\"output_tokens\":3}}}\r\n\r\n",
          TRUE,
          { 2, 3 } },
        /* A long string ends at its own quote, or with its event. */
        { "{\"text\":\"more than sixteen bytes \\\" and \\\\\",\"usage\":{\"input_tokens\":4}}",
          FALSE,
          { 4 } },
        { ": \"more than sixteen bytes\r\n\r\ndata: {\"usage\":{\"input_tokens\":4}}\n\n", TRUE, { 4 } },
        { "data: {\"delta\":1,\"usage\":\"none\"}\n\n", TRUE, { 0 } },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (size_t piece = 1; piece <= strlen(cases[i].reply); piece++) {
            Meter meter = { .is_stream = cases[i].is_stream };
            for (size_t at = 0; at < strlen(cases[i].reply); at += piece)
                meter_feed(&meter, part_of(cases[i].reply, at, piece));
            Tokens tokens = meter_finish(&meter, 400);
            assert_memory_equal(&tokens, &cases[i].tokens, sizeof tokens);
        }
    }
}

static void test_websocket_messages_are_found_however_they_are_cut(void **state)
{
    static uint8_t frames[] = "\x01\x02"
                              "ab"
                              "\x89\x04ping"
                              "\x80\x7e\0\x02"
                              "cd"
                              "\x81\0"
                              "\x82\x7f\0\0\0\0\0\0\0\x01z";
    for (size_t piece = 1; piece < sizeof frames; piece++) {
        Frames reader = { 0 };
        g_autoptr(GString) seen = g_string_new(NULL);
        for (size_t at = 0; at < sizeof frames - 1; at += piece) {
            for (Binary input = { MIN(piece, sizeof frames - 1 - at), frames + at }; input.len;) {
                gboolean ends = FALSE;
                Binary part = frames_read(&reader, &input, &ends);
                g_string_append(g_string_append_len(seen, (char *)part.data, (gssize)part.len),
                                ends ? "|" : "");
            }
        }
        assert_string_equal(seen->str, "abcd||z|");
    }
}

static Binary hello_for(const char *server)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *client = SSL_new(context);
    SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_tlsext_host_name(client, server);
    SSL_connect(client);
    char *data = NULL;
    size_t size = BIO_get_mem_data(SSL_get_wbio(client), &data);
    Binary hello = { size, arena_copy(testing_arena(), data, size) };
    SSL_free(client);
    SSL_CTX_free(context);
    return hello;
}

static void test_a_hello_gives_its_name_once_it_is_whole(void **state)
{
    HostName name;
    Binary hello = hello_for("A.Ex.test.");
    for (size_t size = 1; size < hello.len; size++)
        assert_int_equal(sniff_protocol((Binary){ size, hello.data }, &name), SNIFFED_UNDECIDED);
    assert_int_equal(sniff_protocol(hello, &name), SNIFFED_TLS);
    assert_string_equal(name.text, "a.ex.test");
    assert_int_equal(sniff_protocol(hello_for(NULL), &name), SNIFFED_TLS);
    assert_string_equal(name.text, "");
    assert_int_equal(sniff_protocol(hello_for("a/b.test"), &name), SNIFFED_BAD_TLS);
}

static void test_other_protocols_are_told_from_http(void **state)
{
    const struct {
        const char *start;
        SniffedProtocol protocol;
    } cases[] = { { "GET / HTTP/1.1\r\n", SNIFFED_HTTP },
                  { "\r\n\r\nget\t/ http/1.1\n", SNIFFED_HTTP },
                  { "GE", SNIFFED_UNDECIDED },
                  { "GET /a", SNIFFED_UNDECIDED },
                  { "SSH-2.0-x", SNIFFED_OTHER },
                  { "GET key\r\n", SNIFFED_OTHER },
                  { "*1\r\n", SNIFFED_OTHER } };
    HostName name;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(sniff_protocol(binary_from_string(cases[i].start), &name), cases[i].protocol);
}

static void test_no_damage_to_a_query_upsets_the_dns_server(void **state)
{
    const char sound[] = "\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01"
                         "A\x04test\0\0\x01\0\x01";
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    g_autoptr(GArray) addresses = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(Address)), 60);
    DnsQuery query;
    assert_true(dns_parse((Binary){ sizeof sound - 1, (uint8_t *)sound }, &query) && query.wants_address);
    assert_string_equal(query.name.text, "a.test");
    for (int round = 0; round < 20000; round++) {
        size_t size = round % 8 ? sizeof sound - 1 : (size_t)g_rand_int_range(chance, 1, sizeof sound);
        g_autofree uint8_t *packet = g_memdup2(sound, size);
        packet[g_rand_int_range(chance, 0, (int)size)] = g_rand_int(chance);
        g_autoptr(GBytes) answer = dns_parse((Binary){ size, packet }, &query)
                                       ? dns_answer(&query, ns_r_noerror, addresses, NS_PACKETSZ)
                                       : NULL;
        assert_true(!answer || (g_bytes_get_size(answer) <= NS_PACKETSZ &&
                                ((const HEADER *)g_bytes_get_data(answer, NULL))->tc));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_request_is_the_same_however_it_is_cut),
        cmocka_unit_test(test_ambiguous_framing_is_refused),
        cmocka_unit_test(test_an_echo_is_masked_however_it_is_cut),
        cmocka_unit_test(test_echoes_that_overlap_are_all_masked),
        cmocka_unit_test(test_masking_holds_back_only_what_may_be_an_echo),
        cmocka_unit_test(test_tokens_are_counted_however_a_reply_is_cut),
        cmocka_unit_test(test_websocket_messages_are_found_however_they_are_cut),
        cmocka_unit_test(test_a_hello_gives_its_name_once_it_is_whole),
        cmocka_unit_test(test_other_protocols_are_told_from_http),
        cmocka_unit_test(test_no_damage_to_a_query_upsets_the_dns_server),
    };
    testing_main(tests);
}
