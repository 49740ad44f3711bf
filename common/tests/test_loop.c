#include <fcntl.h>
#include <unistd.h>

#include "common/loop/process.h"
#include "common/loop/stall.h"
#include "common/loop/sync.h"
#include "common/metrics/metrics.h"
#include "common/testing/testing.h"

static void wait_forever(void *cancelled)
{
    Cond never = { 0 };
    *(gboolean *)cancelled = !cond_wait(&never, FOREVER) && !coro_sleep(1000000);
}

static void test_cancelling_ends_every_wait(void **state)
{
    gboolean cancelled = FALSE;
    Coro *coro = coro_start(wait_forever, &cancelled);
    coro_sleep(1);
    assert_false(cancelled);
    coro_stop(coro);
    assert_true(cancelled);
}

typedef struct {
    Lock lock;
    GString *trace;
    size_t running, most_running;
} Shared;

static gboolean take_turn(void *arg, size_t index, GError **error)
{
    Shared *shared = arg;
    g_autoptr(Held) held = lock_take(&shared->lock);
    g_string_append_printf(shared->trace, "(%zu", index);
    coro_sleep(1);
    g_string_append_c(shared->trace, ')');
    return TRUE;
}

static void test_lock_is_held_by_one_in_order_of_arrival(void **state)
{
    g_autoptr(GString) trace = g_string_new(NULL);
    assert_ok(parallel_for(3, 3, take_turn, &(Shared){ .trace = trace }, &error));
    assert_string_equal(trace->str, "(0)(1)(2)");
}

static gboolean fail_the_fifth(void *arg, size_t index, GError **error)
{
    Shared *shared = arg;
    shared->running++;
    shared->most_running = MAX(shared->most_running, shared->running);
    coro_sleep(1);
    shared->running--;
    assert_true(index < 10);
    return index != 4 || fail(error, ERR_ABORTED, "the fifth");
}

static void test_parallel_work_is_bounded_and_stops_at_an_error(void **state)
{
    Shared shared = { 0 };
    assert_fails(parallel_for(100, 3, fail_the_fifth, &shared, &error), ERR_ABORTED, "the fifth");
    assert_int_equal(shared.most_running, 3);
    assert_int_equal(shared.running, 0);
}

static void test_failed_program_is_reported_with_its_output(void **state)
{
    const char *good[] = { "true", NULL }, *bad[] = { "sh", "-c", "echo why >&2; exit 3", NULL };
    const char *missing[] = { "no-such-program", NULL };
    assert_ok(process_run(good, NULL, 0, &error));
    assert_fails(process_run(bad, NULL, 0, &error), ERR_INTERNAL, "sh: why");
    assert_fails(process_run(missing, NULL, 0, &error), ERR_NOT_FOUND, "no-such-program");
}

/* More than the pool has threads. */
#define WAITING_PROGRAMS 40

static gboolean close_pipe(void *fd, GError **error)
{
    fd_clear(fd);
    return TRUE;
}

static gboolean wait_or_release(void *arg, size_t index, GError **error)
{
    int *ends = arg;
    return index < WAITING_PROGRAMS
               ? process_run((const char *[]){ "sh", "-c", "cat <&3", NULL }, ends, 1, error)
               : loop_offload(close_pipe, &ends[1], error);
}

static void test_programs_that_wait_leave_the_pool_free(void **state)
{
    int ends[2];
    assert_return_code(pipe2(ends, O_CLOEXEC), errno);
    assert_ok(parallel_for(WAITING_PROGRAMS + 1, WAITING_PROGRAMS + 1, wait_or_release, ends, &error));
    close(ends[0]);
}

static double read_metric(const char *name)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *start = g_strdup_printf("\n%s{daemon=\"test\"} ", name);
    metrics_render(text);
    assert_non_null(strstr(text->str, start));
    return g_ascii_strtod(strstr(text->str, start) + strlen(start), NULL);
}

static void test_a_blocking_call_is_a_stall_and_a_wait_is_none(void **state)
{
    stall_watch("test");
    coro_sleep(700);
    coro_sleep(1);
    assert_true(read_metric("torpor_loop_stalls_total") == 0);
    g_usleep(700000);
    coro_sleep(1);
    assert_true(read_metric("torpor_loop_stalls_total") == 1);
    assert_true(read_metric("torpor_loop_longest_stall_seconds") > 0.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cancelling_ends_every_wait),
        cmocka_unit_test(test_lock_is_held_by_one_in_order_of_arrival),
        cmocka_unit_test(test_parallel_work_is_bounded_and_stops_at_an_error),
        cmocka_unit_test(test_failed_program_is_reported_with_its_output),
        cmocka_unit_test(test_programs_that_wait_leave_the_pool_free),
        cmocka_unit_test(test_a_blocking_call_is_a_stall_and_a_wait_is_none),
    };
    testing_main(tests);
}
