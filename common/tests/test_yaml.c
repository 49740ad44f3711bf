#include "common/config/yaml.h"
#include "common/testing/testing.h"
#include "proto/limits.h"
#include "torpor/config/v1/config.pb-c.h"
#include "torpor/v1/api.pb-c.h"

static Api__Template *read_template(const char *text, GError **error)
{
    return yaml_read(testing_arena(), &api__template__descriptor, testing_file("t.yaml", text), error);
}

static void test_file_from_windows_reads_like_a_clean_one(void **state)
{
    Api__Template *template = read_template(
        "\xef\xbb\xbf---\r\nname: a\r\nresources:\r\n  memory: 4G\r\ncode:\r\n---\r\n", unexpected_error());
    assert_non_null(template);
    assert_string_equal(template->name, "a");
    assert_int_equal(template->resources->memory_bytes, 4 * GIB);
}

static void test_mistakes_are_named_with_their_line(void **state)
{
    const char *cases[][2] = {
        { "name: a\ncomand: [x]\n", "line 2: unknown key \"comand\"" },
        { "name: a\nresources:\n  ram: 1G\n", "line 3: unknown key \"ram\"; the keys here are cpu, memory" },
        { "name: a\nname: b\n", "line 2: the key \"name\" is given twice" },
        { "command: ls -l\n", "line 1: command must be a list" },
        { "env: {A: [1]}\n", "line 1: A must be a single value" },
        { "resources: {memory: lots}\n", "line 1: memory: \"lots\" is not a size" },
        { "resources: {pids: -1}\n", "not a whole number" },
        { "resources: {cpu: .nan}\n", "not a number" },
        { "name: \"a\\0b\"\n", "cannot hold a NUL" },
        { "name: a\n---\nname: b\n", "line 3: a second document" },
        { "name: a\n\tcode: b\n", "line 2: not valid YAML" },
        { "resources:\n\tcpu: 1\n", "indent with spaces, not tabs" },
        { "```yaml\nname: a\n```\n", "the Markdown fence" },
        { "name:\u00a0a\ncode: b\n", "a no-break space" },
        { "name: \xe9\n", "not UTF-8" },
        { "# nothing\n", "is empty" },
        { "env: [[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]", "nested deeper" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fails(read_template(cases[i][0], &error), ERR_INVALID, cases[i][1]);
}

static void test_zero_and_empty_never_mean_the_default_or_everything(void **state)
{
    const struct {
        const MessageType *type;
        const char *text, *cause;
    } cases[] = {
#define TEMPLATE(yaml, words) { .type = &api__template__descriptor, .text = (yaml), .cause = (words) }
#define NODE(yaml, words)                                                                                    \
    {                                                                                                        \
        .type = &config__node__descriptor, .text = (yaml), .cause = (words)                                  \
    }
#define SCHEDULER(yaml, words)                                                                               \
    {                                                                                                        \
        .type = &config__scheduler__descriptor, .text = (yaml), .cause = (words)                             \
    }
        TEMPLATE("credentials:\n  - methods: []\n", "line 2: methods is empty"),
        TEMPLATE("credentials:\n  - paths:\n    # - /v1\n", "line 2: paths is empty"),
        TEMPLATE("credentials: [{scope: ''}]", "scope is empty"),
        TEMPLATE("credentials: [{budget: null}]", "budget is empty"),
        TEMPLATE("credentials: [{budget: {tokens: 0}}]", "tokens: it cannot be zero"),
        TEMPLATE("credentials: [{budget: {tokens: 9, per: 30}}]", "per: a bare number is ambiguous"),
        TEMPLATE("run_as:", "run_as is empty"),
        TEMPLATE("ttl:", "ttl is empty"),
        TEMPLATE("ttl: 1M", "ttl: \"1M\" is ambiguous"),
        TEMPLATE("ttl: 30", "ttl: a bare number is ambiguous"),
        TEMPLATE("keep_snapshots: 0", "keep_snapshots: it cannot be zero"),
        TEMPLATE("resources: {cpu: -0.0}", "cpu: it cannot be zero"),
        TEMPLATE("resources: {memory: 0GiB}", "memory: it cannot be zero"),
        NODE("max_runners: 0", "max_runners: it cannot be zero"),
        NODE("overcommit: {memory: 0}", "memory: it cannot be zero"),
        NODE("cache_size: 0", "cache_size: it cannot be zero"),
        SCHEDULER("audit_retention: 90", "audit_retention: a bare number is ambiguous"),
        SCHEDULER("authority: {uplinks: []}", "uplinks is empty"),
        { .type = &api__tenant__descriptor, .text = "regions: []", .cause = "regions is empty" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fails(yaml_read(testing_arena(), cases[i].type, testing_file("t.yaml", cases[i].text), &error),
                     ERR_INVALID, cases[i].cause);
    assert_ok(read_template("{egress: [], credentials: [], env: {A: 0, B: ''}, code: '', ephemeral: false,"
                            " run_as: 0, ttl: never, swap_timeout: 30}",
                            &error));
}

static void test_an_error_that_begins_with_a_key_gets_its_line(void **state)
{
    const char *path = testing_file("s.yaml", "node_lease: 1s\n"
                                              "peers:\n"
                                              "  - name: a\n"
                                              "  - endpoints:\n"
                                              "      - b\n"
                                              "      - c\n"
                                              "    name: d\n");
    const char *cases[][2] = {
        { "node_lease is short", ", line 1: " },
        { "peers[1].name is taken", ", line 7: " },
        { "peers[1].endpoints[0]: wrong", ", line 5: " },
        { "peers[1].endpoints: \"c\" is wrong", ", line 6: " },
        { "peers[0].ca_file is missing", ", line 3: " },
        { "peers[2].name is missing", ", line 2: " },
        { "peer_listen is missing", ": " },
        { "etcd.tls.ca_file is missing", ": " },
        { "the disk is full", NULL },
        { "listening has failed", NULL },
        { "name.of.nothing", NULL },
        { "peers[", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        error_set(&error, ERR_INVALID, "%s", cases[i][0]);
        assert_false(yaml_blame(&config__scheduler__descriptor, path, &error));
        assert_string_equal(error->message, cases[i][1] ? arena_printf(testing_arena(), "%s%s%s", path,
                                                                       cases[i][1], cases[i][0])
                                                        : cases[i][0]);
    }
}

static void test_aliases_cannot_expand_without_end(void **state)
{
    g_autofree char *large = g_strnfill(400 * KIB, 'x');
    assert_ok(read_template(arena_printf(testing_arena(), "command: [&a %s, *a]", large), &error));
    assert_fails(read_template(arena_printf(testing_arena(), "command: [&a %s, *a, *a]", large), &error),
                 ERR_INVALID, "aliases expand");
}

static void test_what_is_written_reads_back_the_same(void **state)
{
    Api__Template *first = read_template("name: 'null'\ncommand: [sh, -c, \"a: b, #c\\n\\e\", '']\n"
                                         "env: {A: '', B: é}\nresources: {cpu: 0.5, disk: 1500, pids: 9}\n",
                                         unexpected_error());
    g_autofree char *text = yaml_format(first);
    g_autoptr(GBytes) before = message_encode(first);
    g_autoptr(GBytes) after = message_encode(read_template(text, unexpected_error()));
    assert_int_equal(first->n_command, 4);
    assert_true(g_bytes_equal(before, after));
}

static void test_paths_are_relative_to_the_file(void **state)
{
    Config__Client *client = yaml_read(testing_arena(), &config__client__descriptor,
                                       testing_file("a/c.yaml", "ca_file: ../ca.crt"), unexpected_error());
    assert_string_equal(client->ca_file, testing_path("ca.crt"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_file_from_windows_reads_like_a_clean_one),
        cmocka_unit_test(test_mistakes_are_named_with_their_line),
        cmocka_unit_test(test_zero_and_empty_never_mean_the_default_or_everything),
        cmocka_unit_test(test_an_error_that_begins_with_a_key_gets_its_line),
        cmocka_unit_test(test_aliases_cannot_expand_without_end),
        cmocka_unit_test(test_what_is_written_reads_back_the_same),
        cmocka_unit_test(test_paths_are_relative_to_the_file),
    };
    testing_main(tests);
}
