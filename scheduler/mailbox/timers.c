#include "scheduler/mailbox/timers.h"

#include "common/base/log.h"
#include "scheduler/core/spec.h"
#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/runners/receipts.h"
#include "scheduler/state/tenants/space.h"
#include "scheduler/state/tenants/write_rate.h"

#define LIMIT_TIMERS 64
#define SHOWN_BYTES 256
#define FIRED_PER_PAGE 256
#define FIRED_AT_ONCE 32
/* How long a timer is postponed after a failure, such as a full inbox. */
#define POSTPONE_US (5L * G_USEC_PER_SEC)
/* One sweep fires the timers of all tenants, so it waits for none. A tenant whose writes are this far behind
 * has its timers postponed. */
#define LIMIT_WRITE_WAIT_MS 1000

typedef struct {
    Stored__Timer *list[LIMIT_TIMERS];
    int64_t revisions[LIMIT_TIMERS];
    size_t count;
} Timers;

static gboolean load(const SchedulerContext *context, const Stored__Runner *runner, Timers *timers,
                     Arena *arena, GError **error)
{
    const char *folder = key_folder(arena, KEYS_TIMERS, runner);
    EtcdPage page;
    if (!etcd_read(
            context->etcd,
            &(EtcdRange){ .from = folder, .to = etcd_prefix_end(arena, folder), .limit = LIMIT_TIMERS }, 1,
            arena, &page, error))
        return FALSE;
    for (timers->count = 0; timers->count < page.count; timers->count++) {
        const EtcdPair *pair = &page.pairs[timers->count];
        timers->revisions[timers->count] = pair->revision;
        if (!(timers->list[timers->count] = etcd_decode(pair, &stored__timer__descriptor, arena, error)))
            return FALSE;
    }
    return TRUE;
}

/* The index of the timer that is due first, or the count if there is none. */
static size_t find_earliest(const Timers *timers)
{
    size_t earliest = timers->count;
    for (size_t i = 0; i < timers->count; i++)
        if (timers->list[i]->due_us &&
            (earliest == timers->count || timers->list[i]->due_us < timers->list[earliest]->due_us))
            earliest = i;
    return earliest;
}

static void update_due(RunnerChange *change, const Timers *timers)
{
    size_t earliest = find_earliest(timers);
    change->mailbox.due_us = earliest < timers->count ? timers->list[earliest]->due_us : 0;
}

/* One that is not due any more is deleted, with its blob. */
static void save(RunnerChange *change, const Timers *timers, size_t place)
{
    const Stored__Timer *timer = timers->list[place];
    const char *key =
        key_numbered(change->arena, key_folder(change->arena, KEYS_TIMERS, &change->runner), timer->id);
    txn_require(change->txn, key, timers->revisions[place]);
    if (timer->due_us) {
        txn_put(change->txn, key, timer, 0);
    } else {
        txn_delete(change->txn, key, NULL);
        if (*timer->payload->blob)
            write_objects_note_spent(change->objects, timer->payload->blob);
    }
    update_due(change, timers);
}

static void describe(const Stored__Timer *timer, Binary data, Api__Timer *description)
{
    description->id = timer->id;
    description->due_time_us = timer->due_us;
    description->every_ms = timer->every_ms;
    description->data = (Binary){ MIN(data.len, SHOWN_BYTES), data.data };
    description->size_bytes = data.len;
}

typedef struct {
    const Api__CreateTimerRequest *request;
    Api__Timer *response;
} Adding;

static gboolean add(RunnerChange *change, void *arg, GError **error)
{
    const Adding *adding = arg;
    const Api__CreateTimerRequest *request = adding->request;
    Claim claim = { .what = "timer", .key = request->idempotency_key, .data = request->data };
    const Stored__Receipt *receipt = NULL;
    Timers timers;
    if (!inbox_check_open(&change->runner, error) || !receipt_find(change, &claim, &receipt, error) ||
        !load(change->context, &change->runner, &timers, change->arena, error))
        return FALSE;

    Stored__Timer *timer = message_new(change->arena, &stored__timer__descriptor);
    timer->version = FORMAT_VERSION;
    timer->tenant = change->runner.tenant;
    timer->id = receipt ? receipt->number : ++change->mailbox.last_timer_id;
    timer->due_us = receipt ? 0
                            : g_get_real_time() +
                                  1000 * (int64_t)(request->after_ms ? request->after_ms : request->every_ms);
    timer->every_ms = request->every_ms;
    timer->payload = payload_new(change->arena, request->data);
    for (size_t i = 0; receipt && i < timers.count; i++)
        timer = timers.list[i]->id == timer->id ? timers.list[i] : timer;
    describe(timer, request->data, adding->response);
    if (receipt)
        return TRUE;

    if (timers.count == LIMIT_TIMERS)
        return fail(error, ERR_EXHAUSTED, "runner \"%s\" has its limit of %d timers; delete one",
                    change->runner.name, LIMIT_TIMERS);
    if (!space_check(change->context, change->runner.tenant, SPACE_FOR_WORK, error) ||
        !payloads_spill(change, &timer->payload, 1, error))
        return FALSE;
    timers.list[timers.count] = timer;
    timers.revisions[timers.count++] = 0;
    save(change, &timers, timers.count - 1);
    return receipt_add(change, &claim, timer->id, 0, error);
}

RunnerView *timer_add(RunnerHandle *handle, const Api__CreateTimerRequest *request, Api__Timer *response,
                      GError **error)
{
    return spec_check_timer(request, error)
               ? runner_change(handle, add, &(Adding){ .request = request, .response = response }, error)
               : NULL;
}

static gboolean remove_one(RunnerChange *change, void *arg, GError **error)
{
    const uint64_t *id = arg;
    Timers timers;
    if (!load(change->context, &change->runner, &timers, change->arena, error))
        return FALSE;
    for (size_t i = 0; i < timers.count; i++) {
        if (timers.list[i]->id == *id) {
            timers.list[i]->due_us = 0;
            save(change, &timers, i);
            return TRUE;
        }
    }
    return fail(error, ERR_NOT_FOUND, "runner \"%s\" has no timer %" PRIu64 "; it may have fired",
                change->runner.name, *id);
}

RunnerView *timer_remove(RunnerHandle *handle, uint64_t id, GError **error)
{
    return runner_change(handle, remove_one, &id, error);
}

gboolean timers_list(SchedulerContext *context, const Stored__Runner *runner,
                     Api__ListTimersResponse *response, Arena *arena, GError **error)
{
    g_autoptr(Arena) scratch = arena_new();
    g_auto(Fetcher) fetcher = { .context = context, .runner = runner };
    Timers timers;
    if (!load(context, runner, &timers, scratch, error))
        return FALSE;
    for (size_t i = 0; i < timers.count; i++) {
        Api__Timer timer = API__TIMER__INIT;
        Binary data;
        if (!payload_fetch(&fetcher, timers.list[i]->payload, scratch, &data, error))
            return FALSE;
        describe(timers.list[i], data, &timer);
        message_append(arena, response, timers, message_clone(arena, &timer));
    }
    return TRUE;
}

/* ---- Firing */

static gboolean fire_earliest(RunnerChange *change, void *unused, GError **error)
{
    if (write_rate_wait_ms(change->context, change->runner.tenant) > LIMIT_WRITE_WAIT_MS)
        return fail(error, ERR_EXHAUSTED, "its tenant is past its rate of writes to etcd");
    Timers timers;
    if (!load(change->context, &change->runner, &timers, change->arena, error))
        return FALSE;
    size_t place = find_earliest(&timers);
    int64_t now_us = g_get_real_time();
    if (place == timers.count || timers.list[place]->due_us > now_us) {
        update_due(change, &timers);
        return TRUE;
    }

    Stored__Timer *timer = timers.list[place];
    if (inbox_has_ended(&change->mailbox, timer->input)) {
        g_auto(Fetcher) fetcher = { .context = change->context, .runner = &change->runner };
        Binary data;
        if (!payload_fetch(&fetcher, timer->payload, change->arena, &data, error) ||
            !inbox_append(change, data, error))
            return FALSE;
        timer->input = change->mailbox.last_input;
    }
    int64_t every_us = (int64_t)timer->every_ms * 1000;
    timer->due_us = every_us ? now_us + every_us - (now_us - timer->due_us) % every_us : 0;
    save(change, &timers, place);
    return TRUE;
}

static gboolean postpone(RunnerChange *change, void *unused, GError **error)
{
    if (change->mailbox.due_us)
        change->mailbox.due_us = g_get_real_time() + POSTPONE_US;
    return TRUE;
}

typedef struct {
    SchedulerContext *context;
    FiredFunc fired;
    EtcdPage page;
} Firing;

static gboolean fire(void *arg, size_t index, GError **error)
{
    const Firing *firing = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    const Stored__IndexEntry *pointer =
        etcd_decode(&firing->page.pairs[index], &stored__index_entry__descriptor, arena, error);
    if (!pointer)
        return FALSE;
    g_autoptr(RunnerHandle) handle =
        runner_open(firing->context, pointer->tenant, pointer->name, SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = runner_change(handle, fire_earliest, NULL, &cause);
    if (view) {
        firing->fired(handle, view);
        return TRUE;
    }
    if (error_is(cause, ERR_ELSEWHERE))
        return TRUE;
    if (!error_is(cause, ERR_NOT_FOUND))
        log_runner(warning, handle->name, "fire a timer: %s", cause->message);
    view = runner_change(handle, postpone, NULL, error);
    if (error_is(*error, ERR_NOT_FOUND))
        g_clear_error(error);
    return !*error;
}

static int64_t wait_ms(const EtcdPair *pair)
{
    return (g_ascii_strtoll(pair->key + strlen(KEYS_DUE), NULL, 10) - g_get_real_time() + 999) / 1000;
}

gboolean timers_fire(SchedulerContext *context, int64_t horizon_ms, FiredFunc fired, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        EtcdRange range = { .from = KEYS_DUE,
                            .to = key_numbered(arena, KEYS_DUE, g_get_real_time() + horizon_ms * 1000),
                            .limit = FIRED_PER_PAGE };
        Firing firing = { .context = context, .fired = fired };
        if (!etcd_read(context->etcd, &range, 1, arena, &firing.page, error))
            return FALSE;
        if (!firing.page.count)
            return TRUE;
        coro_sleep(wait_ms(firing.page.pairs));
        size_t due = 0;
        while (due < firing.page.count && wait_ms(&firing.page.pairs[due]) <= 0)
            due++;
        if (!parallel_for(due, FIRED_AT_ONCE, fire, &firing, error))
            return FALSE;
    }
}
