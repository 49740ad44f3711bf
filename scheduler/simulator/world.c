#include "scheduler/simulator/world.h"

#include <event2/event.h>
#include <inttypes.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/log.h"

#define EPOCH_US (1800000000L * SECONDS)

struct event {
    event_callback_fn callback;
    void *arg;
    LoopFunc once; /* In place of the callback, for an event that is freed when it has run. */
    Process *process;
    int64_t time;
    uint64_t order; /* Zero while it is not queued. */
};

World world = { .now = SECONDS };
static GTree *queue;
static json_t *counts;

/* ---- The queue */

static int compare_events(const void *left, const void *right)
{
    const struct event *a = left, *b = right;
    return a->time != b->time ? (a->time > b->time) - (a->time < b->time)
                              : (a->order > b->order) - (a->order < b->order);
}

int event_del(struct event *event)
{
    if (event->order)
        g_tree_remove(queue, event);
    event->order = 0;
    return 0;
}

static void enqueue(struct event *event, int64_t time)
{
    static uint64_t last_order;
    queue = queue ? queue : g_tree_new(compare_events);
    if (event->order && event->time <= time)
        return;
    event_del(event);
    event->time = time;
    event->order = ++last_order;
    g_tree_insert(queue, event, NULL);
}

void world_run(void)
{
    for (;;) {
        struct event *event = g_tree_node_key(g_tree_node_first(queue));
        event_del(event);
        world.now = event->time;
        world.current = event->process;
        if (event->process && event->process->is_dead)
            continue;
        if (event->process && event->process->paused_until > world.now) {
            enqueue(event, event->process->paused_until);
            continue;
        }
        world.steps++;
        if (event->once) {
            event->once(event->arg);
            g_free(event);
        } else {
            event->callback(-1, EV_TIMEOUT, event->arg);
        }
    }
}

Process *process_new(const char *name)
{
    return g_memdup2(&(Process){ .name = name }, sizeof(Process));
}

void world_spawn(Process *process, LoopFunc func, void *arg)
{
    Process *current = world.current;
    world.current = process;
    coro_spawn(func, arg);
    world.current = current;
}

void world_at(int64_t time, Process *process, LoopFunc func, void *arg)
{
    enqueue(g_memdup2(&(struct event){ .arg = arg, .once = func, .process = process }, sizeof(struct event)),
            MAX(time, world.now));
}

/* ---- What is replaced */

struct event_base *loop_base(void)
{
    return NULL;
}

struct event *event_new(struct event_base *base, evutil_socket_t fd, short events, event_callback_fn callback,
                        void *arg)
{
    g_assert(fd < 0);
    return g_memdup2(&(struct event){ .callback = callback, .arg = arg, .process = world.current },
                     sizeof(struct event));
}

int event_add(struct event *event, const struct timeval *timeout)
{
    enqueue(event, world.now + timeout->tv_sec * SECONDS + timeout->tv_usec);
    return 0;
}

void event_active(struct event *ev, int res, short ncalls)
{
    enqueue(ev, world.now);
}

void event_free(struct event *event)
{
    event_del(event);
    g_free(event);
}

gboolean loop_offload(BlockingFunc func, void *arg, GError **error)
{
    coro_park(world.now + between(0, MS));
    return func(arg, error);
}

gint64 g_get_monotonic_time(void)
{
    return world.now;
}

gint64 g_get_real_time(void)
{
    return EPOCH_US + world.now;
}

int RAND_bytes(unsigned char *buf, int num)
{
    for (int i = 0; i < num; i++)
        buf[i] = g_random_int();
    return 1;
}

void log_write(const char *level, const char *key, const char *value, const char *format, ...)
{
    if (!world.is_verbose)
        return;
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    printf("%10.6f %-12s %s%s%s\n", (double)world.now / SECONDS, world.current ? world.current->name : "",
           key ? value : "", key ? ": " : "", message);
}

/* ---- Chance */

gboolean chance(double probability)
{
    return g_random_double() < probability;
}

int64_t between(int64_t least, int64_t most)
{
    return least + (int64_t)(g_random_double() * (double)(most - least + 1));
}

int64_t world_arrival(const Process *from, const Process *to)
{
    int64_t departure = MAX(world.now, MAX(from ? from->mute_until : 0, to ? to->deaf_until : 0));
    int64_t longest = !world.is_stormy ? MS : chance(0.002) ? 2 * SECONDS : chance(0.05) ? 50 * MS : 2 * MS;
    return departure + between(MS / 10, longest);
}

/* ---- The outcome */

void world_trace(const char *text)
{
    world.trace = (world.trace ^ g_str_hash(text) ^ (uint64_t)world.now << 32) * 0x100000001b3 + world.steps;
}

void world_count(const char *what)
{
    counts = counts ? counts : json_object();
    json_object_set_new(counts, what, json_integer(json_integer_value(json_object_get(counts, what)) + 1));
}

/* What dead processes held is never freed, so there is no check for leaks. */
static G_GNUC_NORETURN void finish(const char *failure)
{
    g_autoptr(GString) line = g_string_new(NULL);
    json_append_line(line,
                     json_pack("{sI ss* sf sI so sO*}", "seed", (json_int_t)world.seed, "failure", failure,
                               "seconds", (double)world.now / SECONDS, "steps", (json_int_t)world.steps,
                               "trace", json_sprintf("%016" PRIx64, world.trace), "counts", counts));
    fputs(line->str, stdout);
    fflush(stdout);
    _exit(failure != NULL);
}

void world_succeed(void)
{
    finish(NULL);
}

void world_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *failure = g_strdup_vprintf(format, args);
    va_end(args);
    finish(failure);
}
