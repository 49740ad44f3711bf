#include "common/policy/rate_limiter.h"

#define NS_PER_US 1000
#define NS_PER_SECOND INT64_C(1000000000)

int64_t rate_limiter_reserve(RateLimiter *limiter, Rate rate, int64_t now_us)
{
    int64_t now_ns = now_us * NS_PER_US, token_ns = NS_PER_SECOND / rate.per_second;
    limiter->full_at_ns = MAX(limiter->full_at_ns, now_ns) + token_ns;
    int64_t wait_ns = limiter->full_at_ns - now_ns - rate.burst * token_ns;
    return wait_ns > 0 ? (wait_ns + NS_PER_US - 1) / NS_PER_US : 0;
}

gboolean rate_limiter_take(RateLimiter *limiter, Rate rate, int64_t now_us)
{
    RateLimiter after = *limiter;
    if (rate_limiter_reserve(&after, rate, now_us) > 0)
        return FALSE;
    *limiter = after;
    return TRUE;
}
