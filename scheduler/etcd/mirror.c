#include "scheduler/etcd/mirror.h"

#include "common/base/log.h"
#include "common/loop/sync.h"
#include "scheduler/etcd/members.h"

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
    EtcdRange range = { .from = mirror->prefix,
                        .to = mirror->changes_only ? NULL : etcd_prefix_end(arena, mirror->prefix),
                        .limit = PAGE_KEYS };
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

static gboolean apply_next(const Mirror *mirror, EtcdWatch *stream, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Etcd__WatchResponse *response = etcd_watch_next(stream, arena, error);
    if (!response || response->canceled)
        return !*error && fail(error, ERR_UNAVAILABLE, "etcd has ended the watch");
    for (size_t i = 0; i < response->n_events; i++)
        if (response->events[i]->pair)
            mirror->changed(mirror->context, (EtcdPair[]){ pair_of(response->events[i]->pair) });
    return TRUE;
}

/* Returns TRUE if the watch has lasted until it is time to list the keys again. */
static gboolean watch(const Follower *follower, GError **error)
{
    const Mirror *mirror = &follower->mirror;
    g_autoptr(Arena) arena = arena_new();
    Etcd__WatchRequest request = ETCD__WATCH_REQUEST__INIT;
    request.start = message_new(arena, &etcd__watch_start__descriptor);
    request.start->key = (char *)mirror->prefix;
    request.start->range_end = etcd_prefix_end(arena, mirror->prefix);
    request.start->start_revision = follower->revision + 1;
    int64_t end = deadline_in(RELIST_MS);
    g_autoptr(EtcdWatch) stream = members_watch(follower->etcd->members, &request, RELIST_MS, error);
    while (stream && apply_next(mirror, stream, error))
        ;
    if (error_is(*error, ERR_TIMEOUT) || deadline_passed(end))
        g_clear_error(error);
    return !*error;
}

static void follow(void *arg)
{
    Follower *follower = arg;
    for (gboolean has_warned = FALSE;;) {
        g_autoptr(GError) error = NULL;
        if (list(follower, &error)) {
            has_warned = FALSE;
            if (watch(follower, &error))
                continue;
        }
        if (!has_warned)
            log_warning("follow %s: %s", follower->mirror.prefix, error->message);
        has_warned = TRUE;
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
