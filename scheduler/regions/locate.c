#include "scheduler/regions/locate.h"

#include "proto/limits.h"
#include "scheduler/core/rights.h"
#include "scheduler/state/access.h"
#include "scheduler/state/fleet.h"

#define LIMIT_GUESSES 10000

gboolean locate_here(Entry *entry, const Api__Token *token, Cluster__Location *location, Arena *arena,
                     GError **error)
{
    const Region *region = entry->region;
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = entry_read(entry, &cause);
    if (!view && !error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);
    if (view && token && !rights_see(token, view->runner))
        return TRUE;
    if (view) {
        const Stored__Move *move = view->runner->move;
        gboolean is_incoming = lifecycle_is_incoming(view->runner);
        location->region = is_incoming ? arena_strdup(arena, move->region) : region->config->region;
        location->move_id = move && !is_incoming ? arena_strdup(arena, move->id) : "";
        location->creation_key = is_incoming ? "" : arena_strdup(arena, view->runner->idempotency_key);
        return TRUE;
    }
    const Stored__Forwarding *forwarding =
        etcd_get(region->etcd, key_named(arena, KEYS_FORWARDINGS, entry->tenant, entry->name),
                 &stored__forwarding__descriptor, arena, error);
    location->region = forwarding ? forwarding->region : "";
    return !*error;
}

/* The region that the one of that name leads to: itself, another, or an empty string. */
static const char *ask(const Search *search, const char *name, Arena *arena, GError **error)
{
    const Region *region = search->entry->region;
    Cluster__Location here = CLUSTER__LOCATION__INIT;
    if (g_str_equal(name, region->config->region))
        return locate_here(search->entry, search->token, &here, arena, error) ? here.region : NULL;
    Cluster__LocateRequest request = CLUSTER__LOCATE_REQUEST__INIT;
    request.tenant = (char *)search->entry->tenant;
    request.name = (char *)search->entry->name;
    request.token = (Api__Token *)search->token;
    Peer *peer = peers_find(region, name, NULL);
    if (!peer)
        return "";
    const Cluster__Location *location =
        peer_call(peer, "Locate", &request, peer_patience_ms(peer), arena, error);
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
} Canvass;

static gboolean canvass_one(void *arg, size_t index, GError **error)
{
    Canvass *canvass = arg;
    const Entry *entry = canvass->search->entry;
    const char *name = peer_name(peers_at(entry->region, index));
    g_autoptr(GError) cause = NULL;
    const char *home = access_check_region(entry->region->access, entry->tenant, name, NULL)
                           ? follow(canvass->search, name, canvass->arena, &cause)
                           : "";
    if (!home && !canvass->silence)
        canvass->silence = g_steal_pointer(&cause);
    if (home && *home && !g_str_equal(home, canvass->found))
        *(*canvass->found ? &canvass->other : &canvass->found) = home;
    return TRUE;
}

static const char *canvass_all(const Search *search, Arena *arena, GError **error)
{
    Canvass canvass = { search, arena, "" };
    parallel_for(peers_count(search->entry->region), LIMIT_REGIONS, canvass_one, &canvass, NULL);
    g_autoptr(GError) silence = canvass.silence;
    const char *name = search->entry->name;
    if (canvass.other)
        error_set(error, ERR_PRECONDITION,
                  "more than one region has a runner of that name; use %s/%s or %s/%s", canvass.found, name,
                  canvass.other, name);
    else if (!*canvass.found && silence)
        error_set(error, ERR_UNAVAILABLE, "no region that answers has a runner \"%s\"; %s", name,
                  silence->message);
    return *error ? NULL : canvass.found;
}

/* ---- Repeated creates */

typedef struct {
    const Region *region;
    Cluster__LocateRequest request;
    const char *key;
    const char *found;
} CreationSearch;

/* A region must be able to create runners while the others are cut off, so silence is no error. */
static gboolean ask_for_creation(void *arg, size_t index, GError **error)
{
    CreationSearch *search = arg;
    Peer *peer = peers_at(search->region, index);
    if (!access_check_region(search->region->access, search->request.tenant, peer_name(peer), NULL))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) silence = NULL;
    const Cluster__Location *location =
        peer_call(peer, "Locate", &search->request, peer_patience_ms(peer), arena, &silence);
    if (location && g_str_equal(location->creation_key, search->key))
        search->found = peer_name(peer);
    return TRUE;
}

const char *locate_creation(const Region *region, const char *tenant, const char *name, const char *key)
{
    CreationSearch search = { .region = region, .request = CLUSTER__LOCATE_REQUEST__INIT, .key = key };
    search.request.tenant = (char *)tenant;
    search.request.name = (char *)name;
    parallel_for(peers_count(region), LIMIT_REGIONS, ask_for_creation, &search, NULL);
    return search.found;
}

/* ---- Guesses */

/* The entry that a guess holds on to hears when this region gets a runner of that name. */
typedef struct {
    Entry *entry;
    Peer *home;
} Guess;

static void free_guess(void *guess)
{
    entry_release(((Guess *)guess)->entry);
    g_free(guess);
}

static char *guess_key(const Search *search)
{
    return g_strjoin("/", search->entry->tenant, search->token ? search->token->id : "", search->start,
                     search->entry->name, NULL);
}

static GHashTable *guesses(void)
{
    static GHashTable *table;
    table = table ? table : g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_guess);
    return table;
}

static void remember(const Search *search, Peer *home)
{
    g_autofree char *key = guess_key(search);
    if (g_hash_table_size(guesses()) == LIMIT_GUESSES)
        g_hash_table_remove_all(guesses());
    if (home)
        g_hash_table_insert(guesses(), g_steal_pointer(&key),
                            g_memdup2(&(Guess){ entry_acquire(search->entry), home }, sizeof(Guess)));
    else
        g_hash_table_remove(guesses(), key);
}

static gboolean guess(const Search *search, Peer **home)
{
    const Entry *entry = search->entry;
    const Active *active = fleet_find_active(entry->region->fleet, entry->tenant, entry->name);
    gboolean starts_here = !*search->start || g_str_equal(search->start, entry->region->config->region);
    if (starts_here && active && !active->is_ephemeral &&
        !(search->token && rights_are_narrow(search->token)))
        return TRUE;
    g_autofree char *key = guess_key(search);
    const Guess *last = g_hash_table_lookup(guesses(), key);
    Peer *peer = last ? last->home : starts_here ? NULL : peers_find(entry->region, search->start, NULL);
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = peer && starts_here ? entry_peek(search->entry, &cause) : NULL;
    *home = !starts_here || error_is(cause, ERR_NOT_FOUND) ? peer : NULL;
    return *home != NULL;
}

gboolean locate(const Search *search, Peer **home, GError **error)
{
    const Region *region = search->entry->region;
    *home = NULL;
    if (search->may_guess && guess(search, home))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    const char *found = follow(search, *search->start ? search->start : region->config->region, arena, error);
    if (found && !*found && !*search->start)
        found = canvass_all(search, arena, error);
    if (found && !*found && *search->start && !g_str_equal(search->start, region->config->region))
        return fail(error, ERR_NOT_FOUND, "there is no runner \"%s\" in region %s", search->entry->name,
                    search->start);
    *home = found ? peers_find(region, found, NULL) : NULL;
    remember(search, *home);
    return found != NULL;
}
