#include "scheduler/state/entry.h"

#include "scheduler/core/rights.h"
#include "scheduler/etcd/mirror.h"
#include "scheduler/state/chronicle.h"
#include "scheduler/state/pointers.h"
#include "scheduler/state/quota.h"

/* Each conflict means that another scheduler made progress, so this is reached only under heavy contention.
 */
#define ATTEMPTS 50
#define ID_BYTES 12

typedef struct EntryCache {
    Arena *arena;
    const char *path, *runner_key, *mailbox_key, *active_key;
    View *view;
    int64_t revision;  /* The view was true at this revision of etcd. */
    int64_t announced; /* The watch has told of a change at this one. */
    gboolean doubtful; /* A write has ended with no answer. */
    Lock writing;
} Cache;

static void view_clear(void *view)
{
    arena_free(((View *)view)->arena);
}

void view_release(View *view)
{
    g_rc_box_release_full(view, view_clear);
}

static View *view_new(void)
{
    View *view = g_rc_box_new0(View);
    view->arena = arena_new();
    return view;
}

static void announce(Entry *entry, int64_t revision)
{
    Cache *cache = entry->cache;
    cache->announced = MAX(cache->announced, revision);
    if (revision > cache->revision && !lock_is_held(&cache->writing))
        cond_broadcast(&entry->changed);
}

static void on_reset(void *region, int64_t revision)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ((Region *)region)->entries);
    for (void *entry; g_hash_table_iter_next(&iterator, NULL, &entry);)
        announce(entry, revision);
}

static void on_changed(void *region, const EtcdPair *pair)
{
    const char *path = strchr(pair->key + strlen(KEYS_ENTRIES), '/');
    Entry *entry = path ? g_hash_table_lookup(((Region *)region)->entries, path + 1) : NULL;
    if (entry)
        announce(entry, pair->revision);
}

void entries_follow(Region *region)
{
    region->entries = g_hash_table_new(g_str_hash, g_str_equal);
    region->blinkers = g_hash_table_new(NULL, NULL);
    mirror_start(region->etcd, &(Mirror){ KEYS_ENTRIES, .changes_only = TRUE, on_reset, on_changed, region });
}

Entry *entry_open(Region *region, const char *tenant, const char *name)
{
    g_autofree char *path = g_strconcat(tenant, "/", name, NULL);
    Entry *entry = g_hash_table_lookup(region->entries, path);
    if (entry)
        return entry_acquire(entry);
    Arena *arena = arena_new();
    entry = g_rc_box_new0(Entry);
    *entry = (Entry){ region, arena_strdup(arena, tenant), arena_strdup(arena, name) };
    entry->cache = arena_alloc(arena, sizeof(Cache));
    *entry->cache = (Cache){ arena, arena_strdup(arena, path), key_named(arena, KEYS_RUNNERS, tenant, name),
                             key_named(arena, KEYS_MAILBOXES, tenant, name),
                             key_named(arena, KEYS_ACTIVE, tenant, name) };
    g_hash_table_insert(region->entries, (char *)entry->cache->path, entry);
    return entry;
}

Entry *entry_acquire(Entry *entry)
{
    return g_rc_box_acquire(entry);
}

static void entry_clear(void *arg)
{
    Entry *entry = arg;
    g_hash_table_remove(entry->region->entries, entry->cache->path);
    g_clear_pointer(&entry->cache->view, view_release);
    arena_free(entry->cache->arena);
}

void entry_release(Entry *entry)
{
    g_rc_box_release_full(entry, entry_clear);
}

static gboolean is_stale(const Cache *cache)
{
    return !cache->view || cache->doubtful || cache->announced > cache->revision;
}

/* Takes the view. One that is no different leaves the old in place, so views can be compared by address. */
static void install(Entry *entry, View *view, int64_t revision)
{
    Cache *cache = entry->cache;
    const View *old = cache->view;
    if (revision < cache->revision || (old && old->runner_revision == view->runner_revision &&
                                       old->mailbox_revision == view->mailbox_revision)) {
        view_release(view);
    } else {
        g_clear_pointer(&cache->view, view_release);
        cache->view = view;
        cond_broadcast(&entry->changed);
    }
    cache->revision = MAX(cache->revision, revision);
}

static gboolean load(Entry *entry, GError **error)
{
    Cache *cache = entry->cache;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(View) view = view_new();
    EtcdPage pages[2];
    if (!etcd_read(entry->region->etcd, (EtcdRange[]){ { cache->runner_key }, { cache->mailbox_key } }, 2,
                   arena, pages, error))
        return FALSE;
    if (pages[0].count) {
        if (!pages[1].count)
            return fail(error, ERR_DAMAGED, "%s is missing from etcd", cache->mailbox_key);
        if (!(view->runner = etcd_decode(pages[0].pairs, &stored__runner__descriptor, view->arena, error)) ||
            !(view->mailbox = etcd_decode(pages[1].pairs, &stored__mailbox__descriptor, view->arena, error)))
            return FALSE;
        view->runner_revision = pages[0].pairs->revision;
        view->mailbox_revision = pages[1].pairs->revision;
    }
    cache->doubtful = FALSE;
    install(entry, g_steal_pointer(&view), pages[0].revision);
    return TRUE;
}

void blinker_set(Blinker *blinker, Entry *entry, const Api__Token *token, const char *id)
{
    *blinker = (Blinker){ entry, token, id };
    g_hash_table_insert(entry->region->blinkers, coro_self(), blinker);
}

void blinker_clear(Blinker *blinker)
{
    if (blinker->entry)
        g_hash_table_remove(blinker->entry->region->blinkers, coro_self());
}

static View *current(const Entry *entry, GError **error)
{
    const Stored__Runner *runner = entry->cache->view->runner;
    const Blinker *blinker = g_hash_table_lookup(entry->region->blinkers, coro_self());
    blinker = blinker && blinker->entry == entry ? blinker : NULL;
    if (!runner || (blinker && blinker->token && !rights_see(blinker->token, runner)))
        error_set(error, ERR_NOT_FOUND, "there is no runner \"%s\"", entry->name);
    else if (blinker && *blinker->id && !g_str_equal(blinker->id, runner->id))
        error_set(error, ERR_NOT_FOUND, "runner \"%s\" was deleted, and another has its name", entry->name);
    else
        return g_rc_box_acquire(entry->cache->view);
    return NULL;
}

/* The watch does not wake anyone during a write, whose own echo it mostly is. */
typedef Entry Writing;

static Writing *writing_begin(Entry *entry)
{
    lock_take(&entry->cache->writing);
    return entry;
}

static void writing_end(Writing *entry)
{
    lock_release(&entry->cache->writing);
    if (is_stale(entry->cache))
        cond_broadcast(&entry->changed);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Writing, writing_end)

View *entry_read(Entry *entry, GError **error)
{
    return load(entry, error) ? current(entry, error) : NULL;
}

View *entry_peek(Entry *entry, GError **error)
{
    if (is_stale(entry->cache)) {
        g_autoptr(Writing) turn = writing_begin(entry);
        if (is_stale(entry->cache) && !load(entry, error))
            return NULL;
    }
    return current(entry, error);
}

gboolean entry_await(Entry *entry, View **view, int64_t deadline, GError **error)
{
    if (entry->cache->view == *view && !is_stale(entry->cache))
        cond_wait(&entry->changed, deadline);
    g_autoptr(View) newer = coro_check(error) ? entry_peek(entry, error) : NULL;
    if (!newer)
        return FALSE;
    if (!g_str_equal(newer->runner->id, (*view)->runner->id))
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" has been deleted", entry->name);
    view_release(*view);
    *view = g_steal_pointer(&newer);
    return TRUE;
}

static View *result_of(const Change *change)
{
    View *view = view_new();
    if (change->remove)
        return view;
    view->runner = message_clone(view->arena, &change->runner);
    view->mailbox = message_clone(view->arena, &change->mailbox);
    if (change->batch.n_events)
        view->last_batch = message_clone(view->arena, &change->batch);
    if (change->front && change->front->number == change->mailbox.ended_input + 1)
        view->front = message_clone(view->arena, change->front);
    return view;
}

/* Returns the result, or NULL with no error if there is nothing to write. */
static View *commit(Entry *entry, Change *change, GError **error)
{
    Cache *cache = entry->cache;
    const View *before = change->before;
    Txn *txn = change->txn;
    gboolean new_runner = !change->remove && message_differs(before->runner, &change->runner);
    gboolean new_mailbox = !change->remove && message_differs(before->mailbox, &change->mailbox);
    gboolean was_active =
        before->runner && lifecycle_is_active(before->runner, mailbox_pending(before->mailbox) > 0);
    gboolean active =
        !change->remove && lifecycle_is_active(&change->runner, mailbox_pending(&change->mailbox) > 0);
    if (change->remove) {
        txn_delete(txn, cache->runner_key, NULL);
        txn_delete(txn, cache->mailbox_key, NULL);
    }
    if (new_runner)
        txn_put(txn, cache->runner_key, &change->runner, 0);
    if (new_mailbox)
        txn_put(txn, cache->mailbox_key, &change->mailbox, 0);
    if (active && (new_runner || !was_active))
        txn_put(txn, cache->active_key, &change->runner, 0);
    if (was_active && !active)
        txn_delete(txn, cache->active_key, NULL);
    pointers_update(change);
    if (!txn_has_writes(txn) ||
        (before->runner && !change->breaks_seal && !lifecycle_check_here(before->runner, error)) ||
        !quota_charge(change, error))
        return NULL;

    Api__LifecycleEvent event = happening_of_runner(before->runner, change->remove ? NULL : &change->runner);
    chronicle_add(txn, entry->tenant, event);
    txn_require(txn, cache->runner_key, before->runner_revision);
    txn_require(txn, cache->mailbox_key, before->mailbox_revision);
    int64_t revision = txn_commit_grouped(txn, entry->region->etcd, error);
    change->objects->outcome = write_outcome_of(*error);
    if (!revision) {
        cache->doubtful = TRUE;
        return NULL;
    }
    chronicle_count(event.kind);
    View *view = result_of(change);
    if (!change->remove) {
        view->runner_revision = new_runner ? revision : before->runner_revision;
        view->mailbox_revision = new_mailbox ? revision : before->mailbox_revision;
    }
    install(entry, g_rc_box_acquire(view), revision);
    return view;
}

typedef enum {
    OUTCOME_WRITTEN,
    OUTCOME_DECLINED, /* With or without an error. */
    OUTCOME_CONFLICT,
    OUTCOME_UNKNOWN,
} Outcome;

static Outcome attempt(Entry *entry, ChangeFunc func, void *arg, gboolean after_conflict, View **written,
                       GError **error)
{
    g_autoptr(View) before = current(entry, error);
    if (!before)
        return OUTCOME_DECLINED;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    Change change = { entry->region,
                      before,
                      *before->runner,
                      *before->mailbox,
                      txn,
                      arena,
                      after_conflict,
                      .batch = STORED__EVENT_BATCH__INIT,
                      .front = before->front };
    g_auto(WriteObjects) objects = { .region = entry->region, .runner = before->runner };
    change.objects = &objects;
    if (!func(&change, arg, error))
        return OUTCOME_DECLINED;
    if ((*written = commit(entry, &change, error)))
        return OUTCOME_WRITTEN;
    if (!*error || error_is(*error, ERR_ELSEWHERE))
        return OUTCOME_DECLINED;
    return error_is(*error, ERR_ABORTED) ? OUTCOME_CONFLICT : OUTCOME_UNKNOWN;
}

View *entry_change(Entry *entry, ChangeFunc func, void *arg, GError **error)
{
    g_autoptr(Writing) turn = writing_begin(entry);
    gboolean after_conflict = FALSE, fresh = FALSE;
    for (int i = 0; i < ATTEMPTS; i++) {
        if (is_stale(entry->cache) && !(fresh = load(entry, error)))
            return NULL;
        g_autoptr(GError) cause = NULL;
        g_autoptr(View) before = g_rc_box_acquire(entry->cache->view);
        View *written = NULL;
        Outcome outcome = attempt(entry, func, arg, after_conflict, &written, &cause);
        if (outcome == OUTCOME_DECLINED && !fresh) {
            if (!(fresh = load(entry, error)))
                return NULL;
            if (entry->cache->view != before)
                continue;
        }
        if (outcome != OUTCOME_CONFLICT) {
            /* Not the cache's view: a read may have replaced that meanwhile, even with none or another
             * runner. */
            if (!cause)
                return written ? written : g_steal_pointer(&before);
            g_propagate_error(error, g_steal_pointer(&cause));
            return NULL;
        }
        after_conflict = TRUE;
    }
    error_set(error, ERR_UNAVAILABLE, "runner \"%s\" is changing too fast to be written", entry->name);
    return NULL;
}

View *entry_create(Entry *entry, ChangeFunc func, void *arg, GError **error)
{
    static const View nothing;
    g_autoptr(Writing) turn = writing_begin(entry);
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    Change change = { entry->region,
                      &nothing,
                      STORED__RUNNER__INIT,
                      STORED__MAILBOX__INIT,
                      txn,
                      arena,
                      .batch = STORED__EVENT_BATCH__INIT };
    g_autofree char *id = random_hex(ID_BYTES);
    g_auto(WriteObjects) objects = { .region = entry->region, .runner = &change.runner };
    change.objects = &objects;
    change.runner.version = change.mailbox.version = FORMAT_VERSION;
    change.runner.tenant = change.mailbox.tenant = (char *)entry->tenant;
    change.runner.name = (char *)entry->name;
    change.runner.id = change.runner.family = id;
    change.runner.create_time_us = g_get_real_time();
    change.runner.state = STATE_STARTING;
    return func(&change, arg, error) ? commit(entry, &change, error) : NULL;
}
