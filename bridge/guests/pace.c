#include "bridge/guests/pace.h"

#include "common/loop/coro.h"

#define BURST 1000

static int64_t delay_us(Pace *pace, int per_second)
{
    int64_t now = g_get_monotonic_time();
    pace->whole_at = MAX(pace->whole_at, now);
    return pace->whole_at - now - (int64_t)(BURST - 1) * G_USEC_PER_SEC / per_second;
}

gboolean pace_take(Pace *pace, int per_second)
{
    if (delay_us(pace, per_second) > 0)
        return FALSE;
    pace->whole_at += G_USEC_PER_SEC / per_second;
    return TRUE;
}

void pace_wait(Pace *pace, int per_second)
{
    int64_t wait_us = delay_us(pace, per_second);
    pace->whole_at += G_USEC_PER_SEC / per_second;
    if (wait_us > 0)
        coro_sleep(wait_us / 1000);
}
