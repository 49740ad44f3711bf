#include "common/policy/rule.h"

#include <arpa/inet.h>

#include "common/base/text.h"

#define LIMIT_NAME_BYTES 253
#define LIMIT_LABEL_BYTES 63

AddressText address_text(Address address)
{
    AddressText result;
    inet_ntop(AF_INET, &(struct in_addr){ htonl(address) }, result.text, sizeof result.text);
    return result;
}

gboolean address_parse(const char *text, Address *address)
{
    struct in_addr parsed;
    if (inet_pton(AF_INET, text, &parsed) != 1)
        return FALSE;
    *address = ntohl(parsed.s_addr);
    return TRUE;
}

static Address mask_of(Range range)
{
    return range.bits ? ~0U << (32 - range.bits) : 0;
}

gboolean range_parse(const char *text, Range *range, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    g_autofree char *shown = text_excerpt(text);
    guint64 bits = 32;
    if (!parts[0] || !address_parse(parts[0], &range->base) ||
        (parts[1] && !g_ascii_string_to_unsigned(parts[1], 10, 0, 32, &bits, NULL)))
        return fail(error, ERR_INVALID, "\"%s\" is not an IPv4 address, or a range such as 10.20.0.0/16",
                    shown);
    range->bits = bits;
    if (range->base & ~mask_of(*range))
        return fail(error, ERR_INVALID,
                    "\"%s\" is not the start of its range; write %s/%u, or the address alone", shown,
                    address_text(range->base & mask_of(*range)).text, range->bits);
    return TRUE;
}

gboolean range_contains(Range range, Range part)
{
    return part.bits >= range.bits && (part.base & mask_of(range)) == range.base;
}

gboolean host_name_parse(const char *text, size_t length, HostName *name)
{
    length -= length && text[length - 1] == '.';
    if (length > LIMIT_NAME_BYTES)
        return FALSE;
    HostName parsed = { "" };
    size_t label = 0;
    for (size_t i = 0; i < length; i++) {
        char c = parsed.text[i] = g_ascii_tolower(text[i]);
        if (c == '.' ? !label : !g_ascii_isalnum(c) && c != '-' && c != '_')
            return FALSE;
        label = c == '.' ? 0 : label + 1;
        if (label > LIMIT_LABEL_BYTES)
            return FALSE;
    }
    if (label)
        *name = parsed;
    return label > 0;
}

static gboolean is_numeric(const char *host)
{
    return *host && !host[strspn(host, "0123456789./")];
}

static gboolean parse_host(const char *host, Rule *rule, GError **error)
{
    if (is_numeric(host)) {
        rule->kind = RULE_RANGE;
        if (!range_parse(host, &rule->range, error))
            return FALSE;
        if (rule->range.bits == 32)
            g_strlcpy(rule->name.text, address_text(rule->range.base).text, sizeof rule->name.text);
        return TRUE;
    }
    if (g_str_equal(host, "*")) {
        rule->kind = RULE_WILDCARD;
        return TRUE;
    }
    rule->kind = g_str_has_prefix(host, "*.") ? RULE_WILDCARD : RULE_NAME;
    g_autofree char *ascii = g_hostname_to_ascii(rule->kind == RULE_WILDCARD ? host + 2 : host);
    HostName name;
    /* Other scripts' digits become ASCII ones, and rule_format() would then spell the name as an address. */
    if (!ascii || !host_name_parse(ascii, strlen(ascii), &name) ||
        (rule->kind == RULE_NAME && is_numeric(name.text)))
        return fail(error, ERR_INVALID, "write a name, *.name or an IPv4 range, then :PORT if need be");
    g_snprintf(rule->name.text, sizeof rule->name.text, "%s%s", rule->kind == RULE_WILDCARD ? "." : "",
               name.text);
    return TRUE;
}

static gboolean parse_rule(const char *text, Rule *rule, GError **error)
{
    if (strstr(text, "://"))
        return fail(error, ERR_INVALID, "write the host alone, and not a URL");
    if (strchr(text, ':') != strrchr(text, ':'))
        return fail(error, ERR_INVALID, "runners connect over IPv4 only");
    g_auto(GStrv) parts = g_strsplit(text, ":", 2);
    guint64 port = 0;
    if (parts[0] && parts[1] && !g_ascii_string_to_unsigned(parts[1], 10, 1, UINT16_MAX, &port, NULL))
        return fail(error, ERR_INVALID, "a port is a number from 1 to 65535");
    *rule = (Rule){ .port = port };
    return parse_host(parts[0] ? parts[0] : "", rule, error);
}

gboolean rule_parse(const char *text, Rule *rule, GError **error)
{
    g_autofree char *shown = text_excerpt(text);
    return parse_rule(text, rule, error) || fail_in(error, "\"%s\": ", shown);
}

char *rule_format(const Rule *rule)
{
    GString *text = g_string_new(rule->kind == RULE_WILDCARD ? "*" : "");
    g_string_append(text, rule->name.text);
    if (!text->len)
        g_string_printf(text, "%s/%u", address_text(rule->range.base).text, rule->range.bits);
    if (rule->port)
        g_string_append_printf(text, ":%u", rule->port);
    return g_string_free(text, FALSE);
}

Ports rule_ports(const Rule *rule)
{
    return rule->port ? (Ports){ { rule->port } } : (Ports){ { PORT_HTTP, PORT_HTTPS } };
}

static gboolean has_port(const Rule *rule, uint16_t port)
{
    Ports ports = rule_ports(rule);
    return !port || port == ports.list[0] || port == ports.list[1];
}

gboolean rule_has_name(const Rule *rule, const char *name)
{
    Address address;
    if (rule->kind == RULE_WILDCARD)
        return g_str_has_suffix(name, rule->name.text) && !address_parse(name, &address);
    return rule->kind == RULE_NAME && g_str_equal(name, rule->name.text);
}

gboolean rules_allow_name(const GArray *rules, const char *name, uint16_t port)
{
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        if (has_port(rule, port) && rule_has_name(rule, name))
            return TRUE;
    }
    return FALSE;
}

gboolean rules_allow_address(const GArray *rules, Address address, uint16_t port)
{
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        if (rule->kind == RULE_RANGE && has_port(rule, port) &&
            range_contains(rule->range, range_of(address)))
            return TRUE;
    }
    return FALSE;
}
