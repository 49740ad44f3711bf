#include "scheduler/state/runners/handle.h"

#include "scheduler/etcd/mirror.h"
#include "scheduler/state/retry.h"
#include "scheduler/state/runners/indexes.h"
#include "scheduler/state/runners/lifecycle_log.h"
#include "scheduler/state/tenants/quota.h"

/* Each conflict means that another scheduler made progress, so this is reached only under heavy contention.
 */
#define ATTEMPTS 50
#define ID_BYTES 12

/* What the handles of one name share. It is reference-counted. */
typedef struct RunnerCache {
    SchedulerContext *context;
    Arena *arena;
    const char *tenant, *name;
    const char *path, *runner_key, *mailbox_key, *active_key;
    RunnerView *view;
    int64_t revision;  /* The view was true at this revision of etcd. */
    int64_t announced; /* The watch has reported a change at this revision. */
    gboolean doubtful; /* A write has ended with no answer. */
    Lock writing;
    Cond changed;
    RunnerJobs jobs;
} Cache;

static void view_clear(void *view)
{
    arena_free(((RunnerView *)view)->arena);
}

void view_release(RunnerView *view)
{
    g_rc_box_release_full(view, view_clear);
}

static RunnerView *view_new(void)
{
    RunnerView *view = g_rc_box_new0(RunnerView);
    view->arena = arena_new();
    return view;
}

static void announce(Cache *cache, int64_t revision)
{
    cache->announced = MAX(cache->announced, revision);
    if (revision > cache->revision && !lock_is_held(&cache->writing))
        cond_broadcast(&cache->changed);
}

static void on_reset(void *context, int64_t revision)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ((SchedulerContext *)context)->runner_caches);
    for (void *cache; g_hash_table_iter_next(&iterator, NULL, &cache);)
        announce(cache, revision);
}

static void on_changed(void *context, const EtcdPair *pair)
{
    const char *path = strchr(pair->key + strlen(KEYS_RUNNER_STATE), '/');
    Cache *cache = path ? g_hash_table_lookup(((SchedulerContext *)context)->runner_caches, path + 1) : NULL;
    if (cache)
        announce(cache, pair->revision);
}

void runner_handles_follow(SchedulerContext *context)
{
    context->runner_caches = g_hash_table_new(g_str_hash, g_str_equal);
    mirror_start(context->etcd, &(Mirror){ .prefix = KEYS_RUNNER_STATE,
                                           .changes_only = TRUE,
                                           .reset = on_reset,
                                           .changed = on_changed,
                                           .context = context });
}

static Cache *cache_acquire(SchedulerContext *context, const char *tenant, const char *name)
{
    g_autofree char *path = g_strconcat(tenant, "/", name, NULL);
    Cache *cache = g_hash_table_lookup(context->runner_caches, path);
    if (cache)
        return g_rc_box_acquire(cache);
    Arena *arena = arena_new();
    cache = g_rc_box_new(Cache);
    *cache = (Cache){
        .context = context,
        .arena = arena,
        .tenant = arena_strdup(arena, tenant),
        .name = arena_strdup(arena, name),
        .path = arena_strdup(arena, path),
        .runner_key = key_named(arena, KEYS_RUNNERS, tenant, name),
        .mailbox_key = key_named(arena, KEYS_MAILBOXES, tenant, name),
        .active_key = key_named(arena, KEYS_ACTIVE, tenant, name),
    };
    g_hash_table_insert(context->runner_caches, (char *)cache->path, cache);
    return cache;
}

static void cache_clear(void *arg)
{
    Cache *cache = arg;
    g_hash_table_remove(cache->context->runner_caches, cache->path);
    g_clear_pointer(&cache->view, view_release);
    arena_free(cache->arena);
}

RunnerHandle *runner_open(SchedulerContext *context, const char *tenant, const char *name, AccessScope scope)
{
    g_assert(scope.sees_all == !scope.token);
    Cache *cache = cache_acquire(context, tenant, name);
    RunnerHandle *handle = g_new(RunnerHandle, 1);
    *handle = (RunnerHandle){
        .context = context,
        .tenant = cache->tenant,
        .name = cache->name,
        .scope = scope,
        .jobs = &cache->jobs,
        .changed = &cache->changed,
        .cache = cache,
    };
    handle->scope.runner_id = scope.runner_id ? scope.runner_id : "";
    return handle;
}

RunnerHandle *runner_open_for_background(const RunnerHandle *handle)
{
    return runner_open(handle->context, handle->tenant, handle->name, SCOPE_ALL_RUNNERS);
}

void runner_close(RunnerHandle *handle)
{
    g_rc_box_release_full(handle->cache, cache_clear);
    g_free(handle);
}

static gboolean is_stale(const Cache *cache)
{
    return !cache->view || cache->doubtful || cache->announced > cache->revision;
}

/* Takes the view. If it is no different, the old view stays in place, so that views can be compared by
 * address. */
static void install(RunnerHandle *handle, RunnerView *view, int64_t revision)
{
    Cache *cache = handle->cache;
    const RunnerView *old = cache->view;
    if (revision < cache->revision || (old && old->runner_revision == view->runner_revision &&
                                       old->mailbox_revision == view->mailbox_revision)) {
        view_release(view);
    } else {
        g_clear_pointer(&cache->view, view_release);
        cache->view = view;
        cond_broadcast(&cache->changed);
    }
    cache->revision = MAX(cache->revision, revision);
}

static gboolean load(RunnerHandle *handle, GError **error)
{
    Cache *cache = handle->cache;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(RunnerView) view = view_new();
    EtcdPage pages[2];
    if (!etcd_read(handle->context->etcd,
                   (EtcdRange[]){ { .from = cache->runner_key }, { .from = cache->mailbox_key } }, 2, arena,
                   pages, error))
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
    install(handle, g_steal_pointer(&view), pages[0].revision);
    return TRUE;
}

/* Every view that a handle returns or changes comes from here, which is what enforces the scope. */
static RunnerView *view_in_scope(const RunnerHandle *handle, GError **error)
{
    const Stored__Runner *runner = handle->cache->view->runner;
    const AccessScope *scope = &handle->scope;
    if (!runner || !(scope->sees_all || rights_see(scope->token, runner)))
        error_set(error, ERR_NOT_FOUND, "there is no runner \"%s\"", handle->name);
    else if (*scope->runner_id && !g_str_equal(scope->runner_id, runner->id))
        /* The SDKs of version 0.1.0 match the end of this message. */
        (void)fail_because(error, ERR_NOT_FOUND, REASON_RUNNER_REPLACED,
                           "runner \"%s\" was deleted, and another has its name", handle->name);
    else
        return g_rc_box_acquire(handle->cache->view);
    return NULL;
}

/* During a write, the watch wakes no one, since what it reports is mostly that write. */
typedef RunnerHandle Writing;

static Writing *writing_begin(RunnerHandle *handle)
{
    lock_take(&handle->cache->writing);
    return handle;
}

static void writing_end(Writing *handle)
{
    lock_release(&handle->cache->writing);
    if (is_stale(handle->cache))
        cond_broadcast(handle->changed);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Writing, writing_end)

RunnerView *runner_read(RunnerHandle *handle, GError **error)
{
    return load(handle, error) ? view_in_scope(handle, error) : NULL;
}

RunnerView *runner_peek(RunnerHandle *handle, GError **error)
{
    if (is_stale(handle->cache)) {
        g_autoptr(Writing) writing = writing_begin(handle);
        if (is_stale(handle->cache) && !load(handle, error))
            return NULL;
    }
    return view_in_scope(handle, error);
}

gboolean runner_await_change(RunnerHandle *handle, RunnerView **view, int64_t deadline, GError **error)
{
    if (handle->cache->view == *view && !is_stale(handle->cache))
        cond_wait(handle->changed, deadline);
    g_autoptr(RunnerView) newer = coro_check(error) ? runner_peek(handle, error) : NULL;
    if (!newer)
        return FALSE;
    if (!g_str_equal(newer->runner->id, (*view)->runner->id))
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" has been deleted", handle->name);
    view_release(*view);
    *view = g_steal_pointer(&newer);
    return TRUE;
}

static RunnerView *result_of(const RunnerChange *change)
{
    RunnerView *view = view_new();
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
static RunnerView *commit(RunnerHandle *handle, RunnerChange *change, GError **error)
{
    Cache *cache = handle->cache;
    const RunnerView *before = change->before;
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
    indexes_update(change);
    if (!txn_has_writes(txn) ||
        (before->runner && !change->allowed_while_moving && !lifecycle_check_here(before->runner, error)) ||
        !quota_charge(change, error))
        return NULL;

    Api__LifecycleEvent event =
        lifecycle_event_of_runner(before->runner, change->remove ? NULL : &change->runner);
    lifecycle_log_add(txn, handle->tenant, event);
    txn_require(txn, cache->runner_key, before->runner_revision);
    txn_require(txn, cache->mailbox_key, before->mailbox_revision);
    int64_t revision = txn_commit_grouped(txn, handle->context->etcd, error);
    change->objects->outcome = write_outcome_of(*error);
    if (!revision) {
        cache->doubtful = TRUE;
        return NULL;
    }
    lifecycle_log_count(event.kind);
    RunnerView *view = result_of(change);
    if (!change->remove) {
        view->runner_revision = new_runner ? revision : before->runner_revision;
        view->mailbox_revision = new_mailbox ? revision : before->mailbox_revision;
    }
    install(handle, g_rc_box_acquire(view), revision);
    return view;
}

typedef struct {
    RunnerHandle *handle;
    RunnerChangeFunc func;
    void *arg;
    gboolean is_fresh; /* The cache has been read from etcd during this call. */
    RunnerView *result;
} Update;

/* Returns the new view, or NULL with no error if there is nothing to write. *is_commit_error tells an error
 * of the commit from a refusal, which rests on the cached view alone. */
static RunnerView *apply_and_commit(const Update *update, gboolean after_conflict, gboolean *is_commit_error,
                                    GError **error)
{
    RunnerHandle *handle = update->handle;
    g_autoptr(RunnerView) before = view_in_scope(handle, error);
    if (!before)
        return NULL;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    g_auto(WriteObjects) objects = { .context = handle->context, .runner = before->runner };
    RunnerChange change = {
        .context = handle->context,
        .before = before,
        .runner = *before->runner,
        .mailbox = *before->mailbox,
        .txn = txn,
        .arena = arena,
        .after_conflict = after_conflict,
        .batch = STORED__EVENT_BATCH__INIT,
        .front = before->front,
        .objects = &objects,
    };
    if (!update->func(&change, update->arg, error))
        return NULL;
    RunnerView *written = commit(handle, &change, error);
    *is_commit_error = *error && !error_is(*error, ERR_ELSEWHERE);
    return written;
}

static AttemptResult try_update(void *arg, gboolean after_conflict, GError **error)
{
    Update *update = arg;
    RunnerHandle *handle = update->handle;
    if (is_stale(handle->cache) && !(update->is_fresh = load(handle, error)))
        return ATTEMPT_FAILED;

    g_autoptr(RunnerView) before = g_rc_box_acquire(handle->cache->view);
    g_autoptr(GError) cause = NULL;
    gboolean is_commit_error = FALSE;
    update->result = apply_and_commit(update, after_conflict, &is_commit_error, &cause);
    if (update->result || is_commit_error)
        return attempt_result_of_commit(cause, error);

    /* Nothing was committed, so etcd has not confirmed the cached view on which that decision rests. */
    if (!update->is_fresh) {
        if (!(update->is_fresh = load(handle, error)))
            return ATTEMPT_FAILED;
        if (handle->cache->view != before)
            return ATTEMPT_STALE;
    }
    if (cause) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return ATTEMPT_FAILED;
    }
    /* The cache's view will not do: a read may have replaced it meanwhile, even with another runner's. */
    update->result = g_steal_pointer(&before);
    return ATTEMPT_DONE;
}

RunnerView *runner_change(RunnerHandle *handle, RunnerChangeFunc func, void *arg, GError **error)
{
    g_autoptr(Writing) writing = writing_begin(handle);
    Update update = { .handle = handle, .func = func, .arg = arg };
    RetryPolicy policy = { .kind = "runner", .name = handle->name, .max_attempts = ATTEMPTS };
    return read_modify_write(policy, try_update, &update, error) ? update.result : NULL;
}

NewRunner *new_runner_begin(RunnerHandle *handle)
{
    static const RunnerView nothing;
    NewRunner *draft = g_new0(NewRunner, 1);
    draft->handle = writing_begin(handle);
    RunnerChange *change = &draft->change;
    draft->objects = (WriteObjects){ .context = handle->context, .runner = &change->runner };
    *change = (RunnerChange){
        .context = handle->context,
        .before = &nothing,
        .runner = STORED__RUNNER__INIT,
        .mailbox = STORED__MAILBOX__INIT,
        .txn = txn_new(),
        .arena = arena_new(),
        .batch = STORED__EVENT_BATCH__INIT,
        .objects = &draft->objects,
    };
    change->runner.version = change->mailbox.version = FORMAT_VERSION;
    change->runner.tenant = change->mailbox.tenant = (char *)handle->tenant;
    change->runner.name = (char *)handle->name;
    change->runner.id = change->runner.family = arena_take(change->arena, random_hex(ID_BYTES));
    change->runner.create_time_us = g_get_real_time();
    change->runner.state = STATE_STARTING;
    return draft;
}

RunnerView *new_runner_commit(NewRunner *draft, GError **error)
{
    return commit(draft->handle, &draft->change, error);
}

void new_runner_free(NewRunner *draft)
{
    write_objects_clear(&draft->objects);
    txn_free(draft->change.txn);
    arena_free(draft->change.arena);
    writing_end(draft->handle);
    g_free(draft);
}
