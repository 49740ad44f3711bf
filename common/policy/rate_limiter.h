/* A token bucket. It reads no clock: callers pass the time, in microseconds of a monotonic clock. */
#pragma once
#include <glib.h>
#include <stdint.h>

/* A zeroed limiter has a full bucket. */
typedef struct {
    int64_t full_at_ns; /* When the bucket will be full again, if no more tokens are taken. */
} RateLimiter;

/* Both numbers are at least 1. A limiter may be given another rate at any call. */
typedef struct {
    uint32_t per_second; /* How fast the bucket fills. */
    uint32_t burst;      /* How many tokens it holds. */
} Rate;

/* Takes a token if the bucket has one, and says whether it did. */
gboolean rate_limiter_take(RateLimiter *limiter, Rate rate, int64_t now_us);
/* Takes a token even from an empty bucket. Returns the microseconds that the caller must wait before it acts,
 * which is zero if the bucket had a token. Callers that wait are served in the order in which they came. */
int64_t rate_limiter_reserve(RateLimiter *limiter, Rate rate, int64_t now_us);
