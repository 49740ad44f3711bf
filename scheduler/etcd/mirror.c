#include "scheduler/etcd/mirror.h"

#include "common/base/log.h"
#include "common/loop/sync.h"
#include "scheduler/etcd/gateway.h"

#define PAGE_KEYS 500
#define RELIST_MS 60000
#define RETRY_MS 250
#define CATCH_UP_MS 1000

typedef struct {
    Mirror mirror;
    Etcd *etcd;
    int64_t revision;
    Cond listed;
} Follower;

static gboolean list(Follower *follower, GError **error)
{
    const Mirror *mirror = &follower->mirror;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) pairs = g_array_new(FALSE, FALSE, sizeof(EtcdPair));
    EtcdRange range = { mirror->prefix, mirror->changes_only ? NULL : etcd_prefix_end(arena, mirror->prefix),
                        PAGE_KEYS };
    for (EtcdPage page = { .more = TRUE }; page.more;) {
        if (!etcd_read(follower->etcd, &range, 1, arena, &page, error))
            return FALSE;
        g_array_append_vals(pairs, page.pairs, page.count);
        range.revision = range.revision ? range.revision : page.revision;
        if (page.more)
            range.from = etcd_key_after(arena, page.pairs[page.count - 1].key);
    }
    follower->revision = range.revision;
    mirror->reset(mirror->context, range.revision);
    for (guint i = 0; i < pairs->len; i++)
        mirror->changed(mirror->context, &g_array_index(pairs, EtcdPair, i));
    cond_broadcast(&follower->listed);
    return TRUE;
}

static gboolean apply(const Mirror *mirror, GBytes *line, GError **error)
{
    g_autoptr(json_t) response = gateway_parse(line, error);
    if (!response)
        return FALSE;
    const json_t *result = json_object_get(response, "result"), *events = json_object_get(result, "events");
    if (!result || json_is_true(json_object_get(result, "canceled")))
        return fail(error, ERR_UNAVAILABLE, "etcd has ended the watch");
    g_autoptr(Arena) arena = arena_new();
    for (size_t i = 0; i < json_array_size(events); i++) {
        EtcdPair pair = gateway_pair(json_object_get(json_array_get(events, i), "kv"), arena);
        mirror->changed(mirror->context, &pair);
    }
    return TRUE;
}

/* Returns when it is time to list again: then, or once other requests have given up on this endpoint. */
static gboolean watch(const Follower *follower, GError **error)
{
    const Mirror *mirror = &follower->mirror;
    g_autoptr(Arena) arena = arena_new();
    json_t *range = gateway_range(mirror->prefix, etcd_prefix_end(arena, mirror->prefix));
    json_object_set_new(range, "start_revision", json_integer(follower->revision + 1));
    g_autoptr(json_t) request = json_pack("{so}", "create_request", range);
    size_t endpoint = follower->etcd->current;
    g_autoptr(HttpCall) call = gateway_open(follower->etcd, "watch", request, 0);
    for (int64_t end = deadline_in(RELIST_MS);
         !deadline_passed(end) && follower->etcd->current == endpoint;) {
        g_autoptr(GError) cause = NULL;
        g_autoptr(GBytes) line = http_read_line(call, deadline_in(1000), &cause);
        if (line && !apply(mirror, line, error))
            return FALSE;
        if (!line && !error_is(cause, ERR_TIMEOUT))
            return fail_with(error, cause);
    }
    return TRUE;
}

static void follow(void *arg)
{
    Follower *follower = arg;
    for (gboolean complained = FALSE;;) {
        g_autoptr(GError) error = NULL;
        if (list(follower, &error)) {
            complained = FALSE;
            if (watch(follower, &error))
                continue;
        }
        if (!complained)
            log_warning("follow %s: %s", follower->mirror.prefix, error->message);
        complained = TRUE;
        coro_sleep(RETRY_MS);
    }
}

void mirror_start(Etcd *etcd, const Mirror *mirror)
{
    Follower *follower = g_new0(Follower, 1);
    follower->mirror = *mirror;
    follower->etcd = etcd;
    coro_spawn(follow, follower);
    cond_wait_through(&follower->listed);
}

void *mirror_decode(const EtcdPair *pair, const MessageType *type, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    void *record = pair->value.len ? etcd_decode(pair, type, arena, &error) : NULL;
    if (error)
        log_error("%s", error->message);
    return record;
}

void mirror_await(const int64_t *seen, int64_t revision)
{
    for (int64_t deadline = deadline_in(CATCH_UP_MS), delay_ms = 2;
         *seen < revision && !deadline_passed(deadline) && coro_back_off(&delay_ms, 50);)
        ;
}
