#include "common/policy/egress_policy.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#define RANGE(a, b, c, d, bits)                                                                              \
    {                                                                                                        \
        (Address)(a) << 24 | (b) << 16 | (c) << 8 | (d), bits                                                \
    }
#define RANGES(array) ((Ranges){ .list = (array), .count = G_N_ELEMENTS(array) })

static Range forbidden[] = {
    RANGE(0, 0, 0, 0, 8),
    RANGE(127, 0, 0, 0, 8),
    RANGE(169, 254, 0, 0, 16),
    RANGE(224, 0, 0, 0, 3),
    /* The metadata services of Alibaba Cloud, Azure and Oracle Cloud that are not link-local. */
    RANGE(100, 100, 100, 200, 32),
    RANGE(168, 63, 129, 16, 32),
    RANGE(192, 0, 0, 0, 24),
};

static Range private[] = {
    RANGE(10, 0, 0, 0, 8),     RANGE(100, 64, 0, 0, 10), RANGE(172, 16, 0, 0, 12),
    RANGE(192, 168, 0, 0, 16), RANGE(198, 18, 0, 0, 15),
};

static gboolean parse_ranges(char *const *texts, size_t count, Ranges *ranges, Arena *arena, GError **error)
{
    *ranges = (Ranges){ .list = arena_array(arena, Range, count), .count = count };
    for (size_t i = 0; i < count; i++)
        if (!range_parse(texts[i], &ranges->list[i], error))
            return FALSE;
    return TRUE;
}

gboolean egress_policy_init(EgressPolicy *policy, const Config__Egress *config, Arena *arena, GError **error)
{
    *policy = (EgressPolicy){ 0 };
    if (!config)
        return TRUE;
    if (!parse_ranges(config->allow_private, config->n_allow_private, &policy->allowed_private, arena, error))
        return fail_in(error, "allow_private: ");
    return parse_ranges(config->deny, config->n_deny, &policy->denied, arena, error) ||
           fail_in(error, "deny: ");
}

static gboolean is_within(Ranges ranges, Range part)
{
    for (size_t i = 0; i < ranges.count; i++)
        if (range_contains(ranges.list[i], part))
            return TRUE;
    return FALSE;
}

gboolean egress_policy_is_forbidden(Range range)
{
    return is_within(RANGES(forbidden), range);
}

const char *egress_policy_refusal(const EgressPolicy *policy, Range range, gboolean is_own)
{
    if (egress_policy_is_forbidden(range))
        return "the address is loopback, link-local or reserved, and never reachable";
    if (is_within(policy->denied, range))
        return "the operator denies the address";
    if (is_within(policy->allowed_private, range))
        return NULL;
    if (is_within(RANGES(private), range))
        return "the address is private, and not in the operator's allow_private";
    return is_own ? "the address is the host's own, and not in the operator's allow_private" : NULL;
}

GArray *egress_policy_boundaries(const EgressPolicy *policy)
{
    const Ranges all[] = { RANGES(forbidden), RANGES(private), policy->allowed_private, policy->denied };
    GArray *boundaries = g_array_new(FALSE, FALSE, sizeof(Range));
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        g_array_append_vals(boundaries, all[i].list, all[i].count);
    return boundaries;
}

static Address address_in(const struct sockaddr *address)
{
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
}

/* If this host's addresses cannot be listed, every address counts as one of them. */
static gboolean is_own(Address address)
{
    static struct ifaddrs *own;
    static int64_t stale_at;
    if (g_get_monotonic_time() >= stale_at) {
        g_clear_pointer(&own, freeifaddrs);
        if (getifaddrs(&own) < 0)
            return TRUE;
        stale_at = g_get_monotonic_time() + G_USEC_PER_SEC;
    }
    for (const struct ifaddrs *item = own; item; item = item->ifa_next) {
        if (!item->ifa_addr || item->ifa_addr->sa_family != AF_INET)
            continue;
        /* On a loopback device, the whole subnet is local. */
        Address mask = item->ifa_flags & IFF_LOOPBACK ? address_in(item->ifa_netmask) : ~0U;
        if (((address_in(item->ifa_addr) ^ address) & mask) == 0)
            return TRUE;
    }
    return FALSE;
}

const char *egress_policy_check_address(const EgressPolicy *policy, Address address)
{
    return egress_policy_refusal(policy, range_of(address), is_own(address));
}
