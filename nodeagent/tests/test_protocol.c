#include "common/testing/testing.h"
#include "nodeagent/runner/protocol.h"
#include "proto/limits.h"

static Line line;

static gboolean parse(const char *text, GError **error)
{
    return protocol_parse(binary_from_string(text), &line, testing_arena(), error);
}

static char *commit_of(const char *events)
{
    return arena_printf(testing_arena(), "{\"type\":\"commit\",\"events\":[%s]}", events);
}

static void test_a_commit_keeps_every_byte(void **state)
{
    assert_ok(parse("{\"type\":\"commit\",\"ack\":7,\"sync_disk\":false,\"events\":[{\"kind\":\"delta\","
                    "\"data\":\"a\\u0000é\"},"
                    "{\"kind\":\"output\",\"data_b64\":\"/wA=\"},{\"kind\":\"checkpoint\"}]}\r",
                    &error));
    assert_true(line.type == LINE_COMMIT && line.ack == 7 && line.n_events == 3);
    assert_int_equal(line.events[0]->data.len, 4);
    assert_memory_equal(line.events[0]->data.data, "a\0é", 4);
    assert_int_equal(line.events[1]->data.len, 2);
    assert_memory_equal(line.events[1]->data.data, "\xff\0", 2);
    assert_int_equal(line.events[2]->data.len, 0);

    assert_ok(parse("{\"type\":\"commit\",\"ack\":null,\"events\":null}", &error));
    assert_true(line.type == LINE_COMMIT && !line.ack && !line.n_events);
}

static void test_a_failure_keeps_the_start_of_a_long_error(void **state)
{
    assert_ok(parse("{\"type\":\"commit\",\"ack\":7,\"error\":null}", &error));
    assert_null(line.error);
    assert_ok(parse(arena_printf(testing_arena(), "{\"type\":\"commit\",\"ack\":7,\"error\":\"no luck%*s\"}",
                                 2 * PROTOCOL_ERROR_BYTES, ""),
                    &error));
    assert_true(g_str_has_prefix(line.error, "no luck"));
    assert_in_range(strlen(line.error), PROTOCOL_ERROR_BYTES - 8, PROTOCOL_ERROR_BYTES + 8);
}

static void test_a_refusal_names_the_cause(void **state)
{
    const char *const cases[][2] = {
        { "hello", "not JSON" },
        { "{\"type\":\"ready\"} x", "not JSON" },
        { "{\"type\":\"\xff\"}", "not JSON" },
        { "{\"type\":\"commit\",\"ack\":1,\"ack\":2}", "duplicate" },
        { "[]", "known \"type\"" },
        { "{\"type\":\"ready\\u0000x\"}", "known \"type\"" },
        { "{\"type\":\"comit\"}", "not \"comit\"" },
        { "{\"type\":\"commit\",\"event\":[]}", "no field \"event\"" },
        { "{\"type\":\"commit\",\"ack\":\"1\"}", "number of an input" },
        { "{\"type\":\"commit\",\"ack\":-1}", "number of an input" },
        { "{\"type\":\"commit\",\"events\":{}}", "must be an array" },
        { "{\"type\":\"commit\",\"sync_disk\":1}", "sync_disk" },
        { "{\"type\":\"commit\",\"error\":\"x\"}", "needs the \"ack\"" },
        { "{\"type\":\"commit\",\"ack\":1,\"error\":\"\"}", "not empty" },
        { "{\"type\":\"commit\",\"ack\":1,\"error\":true}", "must be a string" },
        { commit_of("1"), "\"kind\" must be" },
        { commit_of("{\"kind\":\"done\"}"), "\"kind\" must be" },
        { commit_of("{\"kind\":\"delta\",\"data\":{}}"), "is a string" },
        { commit_of("{\"kind\":\"delta\",\"data\":\"\",\"data_b64\":\"\"}"), "either" },
        { commit_of("{\"kind\":\"delta\",\"data_b64\":\"a*b=\"}"), "not base64" },
        { commit_of("{\"kind\":\"delta\",\"data_b64\":\"\\u0000YQ==\"}"), "not base64" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fails(parse(cases[i][0], &error), ERR_INVALID, cases[i][1]);

    g_autofree char *deep = g_strnfill(MIB, '[');
    assert_fails(parse(deep, &error), ERR_INVALID, "depth");
}

static void test_limits_are_exact(void **state)
{
    Arena *arena = testing_arena();
    const char *event = "{\"kind\":\"delta\"}", *events = event;
    assert_ok(parse(
        commit_of(arena_printf(arena, "{\"kind\":\"delta\",\"data\":\"%*s\"}", (int)LIMIT_PAYLOAD_BYTES, "")),
        &error));
    assert_fails(parse(commit_of(arena_printf(arena, "{\"kind\":\"delta\",\"data\":\"x%*s\"}",
                                              (int)LIMIT_PAYLOAD_BYTES, "")),
                       &error),
                 ERR_INVALID, "512 KiB");
    for (int count = 1; count < LIMIT_COMMIT_EVENTS; count *= 2)
        events = arena_printf(arena, "%s,%s", events, events);
    assert_ok(parse(commit_of(events), &error));
    assert_fails(parse(commit_of(arena_printf(arena, "%s,%s", events, event)), &error), ERR_INVALID,
                 "limit is 1024");
}

static void test_a_payload_is_text_only_if_it_can_be(void **state)
{
    g_autoptr(GString) out = g_string_new(NULL);
    protocol_input(out, 1, binary_from_string("é\n"));
    protocol_input(out, 2, (Binary){ 2, (uint8_t *)"a" });
    protocol_input(out, 3, (Binary){ 0 });
    assert_string_equal(out->str, "{\"type\":\"input\",\"input\":1,\"can_fail\":true,\"data\":\"é\\n\"}\n"
                                  "{\"type\":\"input\",\"input\":2,\"can_fail\":true,\"data_b64\":\"YQA=\"}\n"
                                  "{\"type\":\"input\",\"input\":3,\"can_fail\":true,\"data\":\"\"}\n");
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_commit_keeps_every_byte),
        cmocka_unit_test(test_a_failure_keeps_the_start_of_a_long_error),
        cmocka_unit_test(test_a_refusal_names_the_cause),
        cmocka_unit_test(test_limits_are_exact),
        cmocka_unit_test(test_a_payload_is_text_only_if_it_can_be),
    };
    testing_main(tests);
}
