#include "cli/setup/address.h"

#include "common/base/text.h"

#define LIMIT_NAME_LENGTH 253

gboolean host_check(const char *host, GError **error)
{
    g_autofree char *shown = text_excerpt(host);
    if (g_str_equal(host, "0.0.0.0") || g_str_equal(host, "::"))
        return fail(error, ERR_INVALID, "no other host can reach \"%s\"; give this host's own address",
                    shown);
    return g_hostname_is_ip_address(host) ||
           (g_ascii_isalnum(*host) && strlen(host) <= LIMIT_NAME_LENGTH &&
            !host[strspn(host, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-")]) ||
           fail(error, ERR_INVALID, "\"%s\" is not an IP address or a DNS name, with no port", shown);
}

char *host_endpoint(Arena *arena, const char *host, int port)
{
    return arena_printf(arena, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
}

char *host_listen(Arena *arena, const char *host, int port)
{
    return host_endpoint(arena, g_hostname_is_ip_address(host) ? host : "0.0.0.0", port);
}

char *host_metrics_listen(Arena *arena, const char *host, int port)
{
    gboolean is_loopback = g_hostname_is_ip_address(host) && g_str_has_prefix(host, "127.");
    return host_endpoint(arena, is_loopback ? host : "127.0.0.1", port);
}

char *host_alt_name(Arena *arena, const char *host)
{
    return arena_printf(arena, "%s:%s", g_hostname_is_ip_address(host) ? "IP" : "DNS", host);
}
