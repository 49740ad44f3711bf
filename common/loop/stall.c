#include "common/loop/stall.h"

#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

#include "common/metrics/metrics.h"

/* An iteration that takes this long is counted, for alerts. */
#define COUNTED_STALL_US (G_USEC_PER_SEC / 2)
/* Iterations share one reading of the kernel's statistics, which costs more than most of them do. So a stall
 * is understated by the time for which the loop has waited for a CPU in the second before it. */
#define READING_LIFE_US G_USEC_PER_SEC

static Metric longest = { .type = METRIC_RECORD,
                          .name = "torpor_loop_longest_stall_seconds",
                          .help = "The longest time for which the event loop has not polled.",
                          .labels = { "daemon" } };
static Metric stalls = { .type = METRIC_COUNTER,
                         .name = "torpor_loop_stalls_total",
                         .help = "How often the event loop has not polled for half a second.",
                         .labels = { "daemon" } };

static struct {
    const char *daemon; /* NULL until measuring starts. */
    int statistics_fd;
    int64_t iteration_began_at; /* Zero between iterations. */
    int64_t cpu_wait_us, cpu_wait_read_at;
    int64_t longest_us;
} watch;

/* For how long the loop's thread has been ready to run while others had the CPU. It is the second number of
 * schedstat, in nanoseconds. A kernel without that file gives zero. */
static int64_t read_cpu_wait_us(void)
{
    char text[80] = "";
    const char *second = pread(watch.statistics_fd, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : NULL;
    return second ? g_ascii_strtoll(second, NULL, 10) / 1000 : 0;
}

void stall_watch(const char *daemon)
{
    watch.daemon = daemon;
    watch.statistics_fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    metric_add(&longest, 0, daemon);
    metric_add(&stalls, 0, daemon);
}

void stall_begin_iteration(void)
{
    if (watch.iteration_began_at || !watch.daemon)
        return;
    watch.iteration_began_at = g_get_monotonic_time();
    if (watch.iteration_began_at - watch.cpu_wait_read_at > READING_LIFE_US) {
        watch.cpu_wait_us = read_cpu_wait_us();
        watch.cpu_wait_read_at = watch.iteration_began_at = g_get_monotonic_time();
    }
}

void stall_end_iteration(void)
{
    int64_t stall_us = watch.iteration_began_at ? g_get_monotonic_time() - watch.iteration_began_at : 0;
    watch.iteration_began_at = 0;
    if (stall_us <= MIN(watch.longest_us, COUNTED_STALL_US))
        return;
    stall_us -= read_cpu_wait_us() - watch.cpu_wait_us;
    watch.longest_us = MAX(watch.longest_us, stall_us);
    metric_add(&longest, (double)stall_us / G_USEC_PER_SEC, watch.daemon);
    metric_add(&stalls, stall_us >= COUNTED_STALL_US, watch.daemon);
}
