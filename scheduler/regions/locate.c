#include "scheduler/regions/locate.h"

#include "proto/limits.h"
#include "scheduler/core/rights.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/tenants/access.h"

#define LIMIT_GUESSES 10000

gboolean locate_here(RunnerHandle *handle, const Api__Token *token, Cluster__Location *location, Arena *arena,
                     GError **error)
{
    const SchedulerContext *context = handle->context;
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) view = runner_read(handle, &cause);
    if (!view && !error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);
    if (view && token && !rights_see(token, view->runner))
        return TRUE;
    if (view) {
        const Stored__Move *move = view->runner->move;
        gboolean is_incoming = lifecycle_is_incoming(view->runner);
        location->region = is_incoming ? arena_strdup(arena, move->region) : context->config->region;
        location->move_id = move && !is_incoming ? arena_strdup(arena, move->id) : "";
        location->creation_key = is_incoming ? "" : arena_strdup(arena, view->runner->idempotency_key);
        return TRUE;
    }
    const Stored__Forwarding *forwarding =
        etcd_get(context->etcd, key_named(arena, KEYS_FORWARDINGS, handle->tenant, handle->name),
                 &stored__forwarding__descriptor, arena, error);
    location->region = forwarding ? forwarding->region : "";
    return !*error;
}

/* Asks one region where the runner is. The answer is that region, another, or an empty string. */
static const char *ask(const Search *search, const char *name, Arena *arena, GError **error)
{
    const SchedulerContext *context = search->handle->context;
    Cluster__Location here = CLUSTER__LOCATION__INIT;
    if (g_str_equal(name, context->config->region))
        return locate_here(search->handle, search->token, &here, arena, error) ? here.region : NULL;
    Cluster__LocateRequest request = CLUSTER__LOCATE_REQUEST__INIT;
    request.tenant = (char *)search->handle->tenant;
    request.name = (char *)search->handle->name;
    request.token = (Api__Token *)search->token;
    RemoteRegion *peer = remote_regions_lookup(context, name);
    if (!peer)
        return "";
    const Cluster__Location *location =
        remote_region_call(peer, "Locate", &request, remote_region_timeout_ms(peer), arena, error);
    return location ? location->region : NULL;
}

/* A move may overtake the search, and lead it back. */
static const char *follow(const Search *search, const char *name, Arena *arena, GError **error)
{
    for (int hops = 0; hops < 2 * LIMIT_REGIONS; hops++) {
        const char *next = ask(search, name, arena, error);
        if (!next || !*next || g_str_equal(next, name))
            return next;
        name = next;
    }
    return "";
}

typedef struct {
    const Search *search;
    Arena *arena;
    const char *found, *other;
    GError *silence;
} RegionPoll;

static gboolean ask_one_region(void *arg, size_t index, GError **error)
{
    RegionPoll *region_poll = arg;
    const RunnerHandle *handle = region_poll->search->handle;
    const char *name = remote_region_name(remote_regions_at(handle->context, index));
    g_autoptr(GError) cause = NULL;
    const char *home = access_allows_region(handle->context->access, handle->tenant, name)
                           ? follow(region_poll->search, name, region_poll->arena, &cause)
                           : "";
    if (!home && !region_poll->silence)
        region_poll->silence = g_steal_pointer(&cause);
    if (home && *home && !g_str_equal(home, region_poll->found))
        *(*region_poll->found ? &region_poll->other : &region_poll->found) = home;
    return TRUE;
}

static const char *ask_all_regions(const Search *search, Arena *arena, GError **error)
{
    RegionPoll region_poll = { .search = search, .arena = arena, .found = "" };
    g_autoptr(GError) ignored = NULL;
    parallel_for(remote_regions_count(search->handle->context), LIMIT_REGIONS, ask_one_region, &region_poll,
                 &ignored);
    g_autoptr(GError) silence = region_poll.silence;
    const char *name = search->handle->name;
    if (region_poll.other)
        error_set(error, ERR_PRECONDITION,
                  "more than one region has a runner of that name; use %s/%s or %s/%s", region_poll.found,
                  name, region_poll.other, name);
    else if (!*region_poll.found && silence)
        error_set(error, ERR_UNAVAILABLE, "no region that answers has a runner \"%s\"; %s", name,
                  silence->message);
    return *error ? NULL : region_poll.found;
}

/* ---- Repeated creates */

typedef struct {
    const SchedulerContext *context;
    Cluster__LocateRequest request;
    const char *key;
    const char *found;
} CreationSearch;

/* A region must be able to create runners while the others are cut off, so silence is no error. */
static gboolean ask_for_creation(void *arg, size_t index, GError **error)
{
    CreationSearch *search = arg;
    RemoteRegion *peer = remote_regions_at(search->context, index);
    if (!access_allows_region(search->context->access, search->request.tenant, remote_region_name(peer)))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) silence = NULL;
    const Cluster__Location *location =
        remote_region_call(peer, "Locate", &search->request, remote_region_timeout_ms(peer), arena, &silence);
    if (location && g_str_equal(location->creation_key, search->key))
        search->found = remote_region_name(peer);
    return TRUE;
}

const char *locate_creation(const SchedulerContext *context, const char *tenant, const char *name,
                            const char *key)
{
    CreationSearch search = { .context = context, .request = CLUSTER__LOCATE_REQUEST__INIT, .key = key };
    search.request.tenant = (char *)tenant;
    search.request.name = (char *)name;
    g_autoptr(GError) ignored = NULL;
    parallel_for(remote_regions_count(context), LIMIT_REGIONS, ask_for_creation, &search, &ignored);
    return search.found;
}

/* ---- Guesses */

/* A guess keeps a handle open, so that it learns when this region gets a runner of that name. */
typedef struct {
    RunnerHandle *handle;
    RemoteRegion *home;
} Guess;

static void free_guess(void *guess)
{
    runner_close(((Guess *)guess)->handle);
    g_free(guess);
}

static char *guess_key(const Search *search)
{
    return g_strjoin("/", search->handle->tenant, search->token ? search->token->id : "", search->start,
                     search->handle->name, NULL);
}

static GHashTable *guesses(void)
{
    static GHashTable *table;
    table = table ? table : g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_guess);
    return table;
}

static void remember(const Search *search, RemoteRegion *home)
{
    g_autofree char *key = guess_key(search);
    if (g_hash_table_size(guesses()) == LIMIT_GUESSES)
        g_hash_table_remove_all(guesses());
    if (home)
        g_hash_table_insert(
            guesses(), g_steal_pointer(&key),
            g_memdup2(&(Guess){ .handle = runner_open_for_background(search->handle), .home = home },
                      sizeof(Guess)));
    else
        g_hash_table_remove(guesses(), key);
}

static gboolean guess(const Search *search, RemoteRegion **home)
{
    const RunnerHandle *handle = search->handle;
    const ActiveRunner *active = fleet_find_active(handle->context->fleet, handle->tenant, handle->name);
    gboolean starts_here = !*search->start || g_str_equal(search->start, handle->context->config->region);
    if (starts_here && active && !active->is_ephemeral && !(search->token && rights_are_bound(search->token)))
        return TRUE;
    g_autofree char *key = guess_key(search);
    const Guess *last = g_hash_table_lookup(guesses(), key);
    RemoteRegion *peer = last          ? last->home
                         : starts_here ? NULL
                                       : remote_regions_lookup(handle->context, search->start);
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) view = peer && starts_here ? runner_peek(search->handle, &cause) : NULL;
    *home = !starts_here || error_is(cause, ERR_NOT_FOUND) ? peer : NULL;
    return *home != NULL;
}

gboolean locate(const Search *search, RemoteRegion **home, GError **error)
{
    const SchedulerContext *context = search->handle->context;
    *home = NULL;
    if (search->may_guess && guess(search, home))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    const char *found =
        follow(search, *search->start ? search->start : context->config->region, arena, error);
    if (found && !*found && !*search->start)
        found = ask_all_regions(search, arena, error);
    if (found && !*found && *search->start && !g_str_equal(search->start, context->config->region))
        return fail(error, ERR_NOT_FOUND, "there is no runner \"%s\" in region %s", search->handle->name,
                    search->start);
    *home = found ? remote_regions_lookup(context, found) : NULL;
    remember(search, *home);
    return found != NULL;
}
