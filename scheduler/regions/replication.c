#include "scheduler/regions/replication.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/sync.h"
#include "proto/limits.h"
#include "scheduler/regions/adopt.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/tenants/access.h"

#define FOLLOW_MS 2000
#define PAGE_VERSIONS 1000
/* A pass from the start finds what could not be read, and what a restored backup has hidden. */
#define START_OVER_US G_TIME_SPAN_DAY

/* The access stream comes first, since it says which tenant may be in which region. */
static const char *const streams[] = { STREAM_ACCESS, STREAM_SECRETS, STREAM_CATALOG };

/* ---- Fetching */

/* One record that cannot be had must not hold up the rest. A denial ends when both regions have the same
 * tenants. */
static gboolean adopt_all(SchedulerContext *context, RemoteRegion *peer,
                          const Cluster__ReadStampsResponse *page, GError **error)
{
    for (size_t i = 0; i < page->n_items && coro_check(error); i++) {
        g_autoptr(GError) cause = NULL;
        if (!page->items[i]->stamp ||
            adopt_record(context, peer, page->items[i]->key, page->items[i]->stamp, &cause))
            continue;
        if (error_is(cause, ERR_ABORTED) || error_is(cause, ERR_DENIED))
            error_recode(&cause, ERR_UNAVAILABLE);
        if (error_is_transient(cause) || error_is(cause, ERR_CANCELLED) || error_is(cause, ERR_EXHAUSTED))
            return fail_with(error, cause);
        log_error("fetch %s from region %s: %s", page->items[i]->key, remote_region_name(peer),
                  cause->message);
    }
    return !*error;
}

/* Sets *is_caught_up once the other region has nothing new. */
static gboolean fetch_page(SchedulerContext *context, RemoteRegion *peer, const char *stream,
                           gboolean *is_caught_up, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    const char *key = version_cursor_key(remote_region_name(peer), stream, arena);
    int64_t revision = 0;
    Stored__Cursor *cursor =
        etcd_get_with_revision(context->etcd, key, &stored__cursor__descriptor, &revision, arena, error);
    if (*error)
        return FALSE;
    if (!cursor || g_get_real_time() - cursor->start_time_us > START_OVER_US) {
        cursor = message_new(arena, &stored__cursor__descriptor);
        cursor->version = FORMAT_VERSION;
        cursor->start_time_us = g_get_real_time();
    }
    Cluster__ReadStampsRequest request = CLUSTER__READ_STAMPS_REQUEST__INIT;
    request.lane = (char *)stream;
    request.revision = cursor->revision;
    const Cluster__ReadStampsResponse *page =
        remote_region_call(peer, "ReadStamps", &request, 0, arena, error);
    if (!page)
        return FALSE;
    *is_caught_up = page->revision == cursor->revision;
    if (*is_caught_up)
        return TRUE;
    if (!adopt_all(context, peer, page, error))
        return FALSE;
    cursor->revision = page->revision;
    txn_require(txn, key, revision);
    txn_put(txn, key, cursor, 0);
    g_autoptr(GError) cause = NULL;
    return txn_commit(txn, context->etcd, &cause) || error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

typedef struct {
    SchedulerContext *context;
    RemoteRegion *peer;
    const char *stream;
    /* Passes are counted as they begin and as they end. */
    uint64_t wanted, begun, ended;
    GError *error; /* The error of the last pass. */
    Cond asked, passed;
} Follower;

static Follower followers[LIMIT_REGIONS][G_N_ELEMENTS(streams)];

/* A pass goes on when its caller has given up, so an image arrives however long that takes. */
static void keep_following(void *arg)
{
    Follower *follower = arg;
    for (;;) {
        if (follower->wanted <= follower->begun)
            cond_wait(&follower->asked, deadline_in(FOLLOW_MS));
        if (follower->wanted <= follower->begun &&
            (!follower->context->is_sweeper || remote_region_is_silent(follower->peer)))
            continue;
        GError *error = NULL;
        follower->begun++;
        for (gboolean is_caught_up = FALSE; !is_caught_up && !error;)
            fetch_page(follower->context, follower->peer, follower->stream, &is_caught_up, &error);
        if (error && !follower->error)
            log_warning("follow the %s of region %s: %s", follower->stream,
                        remote_region_name(follower->peer), error->message);
        g_clear_error(&follower->error);
        follower->error = error;
        follower->ended++;
        cond_broadcast(&follower->passed);
    }
}

void replication_start(SchedulerContext *context)
{
    for (size_t i = 0; i < remote_regions_count(context); i++) {
        for (size_t k = 0; k < G_N_ELEMENTS(streams); k++) {
            followers[i][k] =
                (Follower){ .context = context, .peer = remote_regions_at(context, i), .stream = streams[k] };
            coro_spawn(keep_following, &followers[i][k]);
        }
    }
}

/* Returns the number of a pass that begins after this call. */
static uint64_t ask_for_pass(Follower *follower)
{
    cond_broadcast(&follower->asked);
    return follower->wanted = follower->begun + 1;
}

static gboolean await_pass(Follower *follower, uint64_t pass, GError **error)
{
    while (follower->ended < pass)
        if (!cond_wait(&follower->passed, FOREVER))
            return coro_check(error);
    return !follower->error || fail_with(error, follower->error);
}

gboolean replication_fetch(SchedulerContext *context, RemoteRegion *peer, const char *stream, GError **error)
{
    size_t index = 0;
    while (remote_regions_at(context, index) != peer)
        index++;
    uint64_t passes[G_N_ELEMENTS(streams)] = { 0 };
    for (size_t i = 0; i < G_N_ELEMENTS(streams); i++)
        if (!*stream || g_str_equal(stream, streams[i]))
            passes[i] = ask_for_pass(&followers[index][i]);
    for (size_t i = 0; i < G_N_ELEMENTS(streams); i++)
        if (passes[i] && !await_pass(&followers[index][i], passes[i], error))
            return FALSE;
    return TRUE;
}

/* ---- Announcing */

typedef struct {
    const SchedulerContext *context;
    const char *stream;
    GPtrArray *late;
} Announcement;

static gboolean announce_to(void *arg, size_t index, GError **error)
{
    const Announcement *announcement = arg;
    RemoteRegion *peer = remote_regions_at(announcement->context, index);
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) silence = NULL;
    Cluster__CatchUpRequest request = CLUSTER__CATCH_UP_REQUEST__INIT;
    request.lane = (char *)announcement->stream;
    if (!remote_region_call(peer, "CatchUp", &request, remote_region_timeout_ms(peer), arena, &silence) &&
        announcement->late)
        g_ptr_array_add(announcement->late, (char *)remote_region_name(peer));
    return TRUE;
}

void replication_announce(const SchedulerContext *context, const char *stream, GPtrArray *late)
{
    g_autoptr(GError) ignored = NULL;
    parallel_for(remote_regions_count(context), LIMIT_REGIONS, announce_to,
                 &(Announcement){ .context = context, .stream = stream, .late = late }, &ignored);
}

/* ---- Serving */

/* A transaction has one replication version at most, so a page ends with a whole revision. */
gboolean replication_read_versions(const SchedulerContext *context, const Cluster__ReadStampsRequest *request,
                                   Cluster__ReadStampsResponse *response, Arena *arena, GError **error)
{
    EtcdPage head, page;
    if (!name_check("lane", request->lane, error) ||
        !etcd_read(context->etcd,
                   &(EtcdRange){ .from = arena_printf(arena, KEYS_STREAMS "%s", request->lane) }, 1, arena,
                   &head, error))
        return FALSE;
    response->revision = request->revision > head.revision ? 0 : request->revision;
    if (!head.count || head.pairs->revision <= response->revision)
        return TRUE;
    const char *folder = key_named(arena, KEYS_VERSIONS, request->lane, "");
    EtcdRange range = { .from = folder,
                        .to = etcd_prefix_end(arena, folder),
                        .limit = PAGE_VERSIONS,
                        .changed_from = response->revision + 1 };
    if (!etcd_read(context->etcd, &range, 1, arena, &page, error))
        return FALSE;
    for (size_t i = 0; i < page.count; i++) {
        Cluster__ReadStampsResponse__Item *item =
            message_new(arena, &cluster__read_stamps_response__item__descriptor);
        item->key = (char *)page.pairs[i].key + strlen(folder);
        if (!(item->stamp = etcd_decode(&page.pairs[i], &stored__stamp__descriptor, arena, error)))
            return FALSE;
        message_append(arena, response, items, item);
    }
    response->revision = page.more ? page.pairs[page.count - 1].revision : page.revision;
    return TRUE;
}

gboolean replication_get(const SchedulerContext *context, const char *peer, const char *key,
                         Cluster__Shared *shared, Arena *arena, GError **error)
{
    const char *tenant = adopt_tenant_of(key, arena);
    if (!tenant)
        return fail(error, ERR_INVALID, "that is not the key of a record that regions share");
    EtcdPage pages[2];
    if (!(g_str_has_prefix(key, KEYS_ACCESS) || access_check_region(context->access, tenant, peer, error)) ||
        !etcd_read(context->etcd, (EtcdRange[]){ { .from = version_key(key, arena) }, { .from = key } }, 2,
                   arena, pages, error))
        return FALSE;
    shared->stamp =
        pages[0].count ? etcd_decode(pages[0].pairs, &stored__stamp__descriptor, arena, error) : NULL;
    shared->record = pages[1].count ? pages[1].pairs->value : (Binary){ 0 };
    return !*error;
}
