/* Egress rules: a rule means the same after it is formatted and parsed again. An input is a rule, and on a
 * second line a name to match against it. */
#include "common/policy/rule.h"

#include "fuzz/fuzz.h"

static void check_name(const GArray *rules, const char *text)
{
    const Rule *rule = &g_array_index(rules, Rule, 0);
    uint16_t port = rule_ports(rule).list[0];
    HostName name;
    Address address;
    if (host_name_parse(text, strlen(text), &name) && rules_allow_name(rules, name.text, port))
        g_assert(rule->kind != RULE_RANGE && !address_parse(name.text, &address) &&
                 g_str_has_suffix(name.text, rule->name.text));
    g_assert(rules_allow_address(rules, rule->range.base, port) == (rule->kind == RULE_RANGE));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* message_decode() guarantees valid UTF-8, so the parser never sees anything else. */
    g_autofree char *text = g_utf8_make_valid((const char *)data, (gssize)size);
    char *name = strchrnul(text, '\n');
    if (*name)
        *name++ = '\0';
    g_autoptr(GError) error = NULL;
    Rule rule, again;
    if (!rule_parse(text, &rule, &error)) {
        g_assert(error_is(error, ERR_INVALID) && g_utf8_validate(error->message, -1, NULL));
        return 0;
    }
    g_autofree char *usual = rule_format(&rule);
    rule_parse(usual, &again, &error);
    g_assert_no_error(error);
    g_assert_cmpstr(again.name.text, ==, rule.name.text);
    g_assert(again.kind == rule.kind && again.port == rule.port && again.range.base == rule.range.base &&
             again.range.bits == rule.range.bits);
    g_autoptr(GArray) rules = g_array_new(FALSE, FALSE, sizeof(Rule));
    check_name(g_array_append_val(rules, rule), name);
    return 0;
}
