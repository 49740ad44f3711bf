#include "common/policy/rate_limiter.h"
#include "common/testing/testing.h"

#define START_US 5000000
#define TOKEN_US 100000

static const Rate rate = { .per_second = G_USEC_PER_SEC / TOKEN_US, .burst = 3 };

static int take_all(RateLimiter *limiter, int64_t now_us)
{
    int count = 0;
    while (count < 100 && rate_limiter_take(limiter, rate, now_us))
        count++;
    return count;
}

static void test_the_bucket_fills_at_the_rate_and_holds_only_a_burst(void **state)
{
    RateLimiter limiter = { 0 };
    assert_int_equal(take_all(&limiter, START_US), 3);
    assert_int_equal(take_all(&limiter, START_US + TOKEN_US - 1), 0);
    assert_int_equal(take_all(&limiter, START_US + TOKEN_US), 1);
    assert_int_equal(take_all(&limiter, START_US + 100 * TOKEN_US), 3);
}

static void test_callers_that_reserve_wait_one_after_the_other(void **state)
{
    RateLimiter limiter = { 0 };
    const int64_t waits_us[] = { 0, 0, 0, TOKEN_US, 2L * TOKEN_US };
    for (size_t i = 0; i < G_N_ELEMENTS(waits_us); i++)
        assert_int_equal(rate_limiter_reserve(&limiter, rate, START_US), waits_us[i]);
    assert_int_equal(take_all(&limiter, START_US + 2 * TOKEN_US), 0);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_bucket_fills_at_the_rate_and_holds_only_a_burst),
        cmocka_unit_test(test_callers_that_reserve_wait_one_after_the_other),
    };
    testing_main(tests);
}
