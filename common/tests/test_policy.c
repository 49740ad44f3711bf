#include "common/policy/credential.h"
#include "common/policy/egress_policy.h"
#include "common/testing/testing.h"

static GArray *rules_of(const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    GArray *rules = g_array_set_size(g_array_new(FALSE, FALSE, sizeof(Rule)), g_strv_length(words));
    for (guint i = 0; i < rules->len; i++)
        assert_ok(rule_parse(words[i], &g_array_index(rules, Rule, i), &error));
    return rules;
}

static Range range(const char *text)
{
    Range parsed;
    assert_ok(range_parse(text, &parsed, &error));
    return parsed;
}

static gboolean allows(const GArray *rules, const char *text, uint16_t port)
{
    HostName name;
    return host_name_parse(text, strlen(text), &name) && rules_allow_name(rules, name.text, port);
}

static void test_a_wildcard_covers_subdomains_and_nothing_else(void **state)
{
    g_autoptr(GArray) rules = rules_of("*.ex.test git.test:22");
    assert_true(allows(rules, "a.ex.test", 443) && allows(rules, "a.b.ex.test", 80) &&
                allows(rules, "A.EX.test.", 443));
    const char *others[] = { "ex.test",     "notex.test", ".ex.test", "a..ex.test", "a.ex.test.evil.test",
                             "a b.ex.test", "a.ex.test.." };
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        assert_false(allows(rules, others[i], 443));
    assert_false(allows(rules, "a.ex.test", 22) || allows(rules, "git.test", 443) ||
                 allows(rules, "a.git.test", 22));
    assert_true(allows(rules, "git.test", 22));
}

static void test_names_and_ranges_do_not_stand_for_each_other(void **state)
{
    g_autoptr(GArray) rules = rules_of("* 10.20.0.0/16:5432");
    assert_true(allows(rules, "any.test", 443) &&
                rules_allow_address(rules, range("10.20.255.1").base, 5432));
    assert_false(allows(rules, "10.20.0.1", 443) ||
                 rules_allow_address(rules, range("10.20.0.1").base, 443) ||
                 rules_allow_address(rules, range("10.21.0.0").base, 5432));
}

static void test_each_rule_has_one_spelling(void **state)
{
    const char *cases[][2] = { { "PyPI.org.", "pypi.org" },
                               { "*.Ex.test:8443", "*.ex.test:8443" },
                               { "10.0.0.7/32:22", "10.0.0.7:22" },
                               { "0.0.0.0/0", "0.0.0.0/0" },
                               { "bücher.test", "xn--bcher-kva.test" },
                               { "*", "*" } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Rule rule;
        assert_ok(rule_parse(cases[i][0], &rule, &error));
        g_autofree char *text = rule_format(&rule);
        assert_string_equal(text, cases[i][1]);
    }
}

static void test_a_bad_rule_is_refused_with_the_cause(void **state)
{
    const char *cases[][2] = { { "https://pypi.org", "not a URL" },
                               { "pypi.org/simple", "write a name" },
                               { "a.*.test", "write a name" },
                               { "", "write a name" },
                               { "a.test:0", "port" },
                               { "a.test:", "port" },
                               { "10.0.0.1/8", "10.0.0.0/8" },
                               { "10.0.0/8", "IPv4" },
                               { "10.0.0.0/33", "IPv4" },
                               { "2001:db8::/32", "IPv4 only" } };
    Rule rule;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fails(rule_parse(cases[i][0], &rule, &error), ERR_INVALID, cases[i][1]);
}

static EgressPolicy policy_of(char *allowed, char *denied)
{
    Config__Egress config = CONFIG__EGRESS__INIT;
    config.allow_private = &allowed;
    config.n_allow_private = allowed != NULL;
    config.deny = &denied;
    config.n_deny = denied != NULL;
    EgressPolicy reach;
    assert_ok(egress_policy_init(&reach, &config, testing_arena(), &error));
    return reach;
}

static void test_no_config_opens_link_local_or_metadata_addresses(void **state)
{
    const char *addresses[] = { "169.254.169.254", "169.254.170.2", "100.100.100.200",
                                "168.63.129.16",   "192.0.0.192",   "127.0.0.1",
                                "0.0.0.0",         "224.0.0.1",     "255.255.255.255" };
    for (size_t i = 0; i < G_N_ELEMENTS(addresses); i++) {
        EgressPolicy everything = policy_of("0.0.0.0/0", NULL),
                     exactly = policy_of((char *)addresses[i], NULL);
        assert_non_null(strstr(egress_policy_refusal(&everything, range(addresses[i]), FALSE), "never"));
        assert_non_null(strstr(egress_policy_refusal(&exactly, range(addresses[i]), TRUE), "never"));
        assert_null(egress_policy_refusal(&everything, range("169.255.0.1"), TRUE));
    }
}

static void test_private_and_own_addresses_need_the_operator(void **state)
{
    EgressPolicy closed = policy_of(NULL, NULL), opened = policy_of("10.20.0.0/16", "10.20.9.0/24");
    const char *private[] = { "10.20.0.1", "172.31.255.255", "192.168.0.1", "100.64.0.1" };
    for (size_t i = 0; i < G_N_ELEMENTS(private); i++)
        assert_non_null(strstr(egress_policy_refusal(&closed, range(private[i]), FALSE), "allow_private"));
    assert_null(egress_policy_refusal(&closed, range("172.32.0.1"), FALSE));
    assert_non_null(strstr(egress_policy_refusal(&closed, range("172.32.0.1"), TRUE), "own"));
    assert_null(egress_policy_refusal(&opened, range("10.20.0.1"), TRUE));
    assert_non_null(egress_policy_refusal(&opened, range("10.21.0.1"), FALSE));
    assert_non_null(strstr(egress_policy_refusal(&opened, range("10.20.9.1"), FALSE), "denies"));
}

/* The kernel has only the boundaries, and takes the narrowest that contains an address. */
static void test_the_boundaries_give_every_address_its_verdict(void **state)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    EgressPolicy reach = policy_of("8.0.0.0/5", "10.128.0.0/9");
    g_autoptr(GArray) boundaries = egress_policy_boundaries(&reach);
    for (int round = 0; round < 20000; round++) {
        Address near = g_array_index(boundaries, Range, g_rand_int_range(chance, 0, boundaries->len)).base;
        Range address = range_of(near ^ g_rand_int(chance) >> g_rand_int_range(chance, 0, 32)),
              narrowest = { 0 };
        for (guint i = 0; i < boundaries->len; i++) {
            Range boundary = g_array_index(boundaries, Range, i);
            if (range_contains(boundary, address) && boundary.bits > narrowest.bits)
                narrowest = boundary;
        }
        assert_ptr_equal(egress_policy_refusal(&reach, narrowest, FALSE),
                         egress_policy_refusal(&reach, address, FALSE));
    }
}

static void test_a_path_cannot_climb_out_of_its_prefix(void **state)
{
    Api__Credential credential = API__CREDENTIAL__INIT;
    assert_true(credential_covers(&credential, "DELETE", "/../x"));
    assert_false(credential_covers(&credential, "TRACE", "/"));
    credential.methods = (char *[]){ "POST" };
    credential.paths = (char *[]){ "/v1/messages" };
    credential.n_methods = credential.n_paths = 1;
    const char *inside[] = { "/v1/messages", "/v1/messages?to=../x", "/v1/messages/a%2Fb",
                             "/v1/messages/a..b/..c" };
    const char *outside[] = { "/v1/messages2",         "/v1/",
                              "/v1/messages/../keys",  "/v1/messages/..",
                              "/v1/messages/%2e%2E/k", "/v1/messages/..%2fk",
                              "/v1/messages/..;/k",    "/v1/messages/%252e%252e/k",
                              "/v1/messages/..\\k",    "/v1/messages/%00",
                              "/v1/messages/%zz",      "/V1/messages" };
    for (size_t i = 0; i < G_N_ELEMENTS(inside); i++)
        assert_true(credential_covers(&credential, "POST", inside[i]) &&
                    !credential_covers(&credential, "GET", inside[i]));
    for (size_t i = 0; i < G_N_ELEMENTS(outside); i++)
        assert_false(credential_covers(&credential, "POST", outside[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_wildcard_covers_subdomains_and_nothing_else),
        cmocka_unit_test(test_names_and_ranges_do_not_stand_for_each_other),
        cmocka_unit_test(test_each_rule_has_one_spelling),
        cmocka_unit_test(test_a_bad_rule_is_refused_with_the_cause),
        cmocka_unit_test(test_no_config_opens_link_local_or_metadata_addresses),
        cmocka_unit_test(test_private_and_own_addresses_need_the_operator),
        cmocka_unit_test(test_the_boundaries_give_every_address_its_verdict),
        cmocka_unit_test(test_a_path_cannot_climb_out_of_its_prefix),
    };
    testing_main(tests);
}
