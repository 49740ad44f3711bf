#include "scheduler/state/cluster/continuity.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/identity/identity.h"
#include "scheduler/core/rights.h"
#include "scheduler/etcd/mirror.h"
#include "scheduler/state/cluster/fleet.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define ID_BYTES 8
#define RETRY_MS 250
#define RETRY_LIMIT_MS 2000
#define STORE_TIMEOUT_MS 2000
#define NODES_ASKED 16
#define UPTIME_TIMEOUT_MS 1000
#define RESTORE_ADVICE                                                                                       \
    "Start etcd on its own data folder. If this is a restore from a backup, set `hold_deletions: true`"

typedef struct Continuity {
    char *id;
    int64_t generation;
    gboolean is_in_store, is_checked;
    int64_t recorded_revision;
    Cond tried;
} Continuity;

/* What etcd says. */
typedef struct {
    Stored__Identity *identity; /* With etcd's present revision. NULL if it has none. */
    int64_t identity_revision;
    gboolean is_in_use; /* Some scheduler has served on it. */
} InEtcd;

static gboolean read_etcd(const SchedulerContext *context, InEtcd *found, Arena *arena, GError **error)
{
    EtcdPage pages[2];
    if (!etcd_read(context->etcd, (EtcdRange[]){ { .from = KEY_IDENTITY }, { .from = KEY_SIGNING } }, 2,
                   arena, pages, error))
        return FALSE;
    *found = (InEtcd){ .is_in_use = pages[1].count > 0 };
    if (!pages[0].count)
        return TRUE;
    if (!(found->identity = etcd_decode(pages[0].pairs, &stored__identity__descriptor, arena, error)))
        return FALSE;
    found->identity->revision = pages[0].revision;
    found->identity_revision = pages[0].pairs->revision;
    return TRUE;
}

/* ERR_ABORTED if another scheduler was first. */
static gboolean write_etcd(const SchedulerContext *context, const InEtcd *before, Stored__Identity identity,
                           GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    identity.version = FORMAT_VERSION;
    identity.revision = 0;
    txn_require(txn, KEY_IDENTITY, before->identity_revision);
    txn_put(txn, KEY_IDENTITY, &identity, 0);
    return txn_commit(txn, context->etcd, error) != 0;
}

static void take_over(Continuity *continuity, const Stored__Identity *identity)
{
    continuity->id = continuity->id ? continuity->id : g_strdup(identity->id);
    continuity->generation = MAX(continuity->generation, identity->generation);
    continuity->is_in_store = identity->is_in_store;
}

/* ---- Holding etcd against the store */

/* The first release left no identity in the store, so there its objects tell. */
static gboolean check_store_is_unused(const SchedulerContext *context, const char *other_id, GError **error)
{
    g_autoptr(GArray) folders = other_id ? NULL : store_list_folders(context->store, FIRST_TENANT "/", error);
    if (!other_id && (!folders || !folders->len))
        return folders != NULL;
    g_autofree char *shown = text_excerpt(other_id ? other_id : "of the first release");
    return fail(
        error, ERR_PRECONDITION,
        "etcd is empty, but the store belongs to cluster %s. If etcd has lost its data folder, put that "
        "back or restore a backup. A new cluster needs an empty bucket, prefix or folder of its own",
        shown);
}

/* `other_id` is the store's. An etcd that is in use and has no identity is of the first release. */
static gboolean give_identity(const SchedulerContext *context, const InEtcd *etcd, const char *other_id,
                              GError **error)
{
    if (!etcd->is_in_use && !check_store_is_unused(context, other_id, error))
        return FALSE;
    if (other_id && !context->config->hold_deletions) {
        g_autofree char *shown = text_excerpt(other_id);
        return fail(
            error, ERR_PRECONDITION,
            "etcd has no identity yet, but the store already belongs to cluster %s, so etcd is an older copy "
            "or another cluster's. " RESTORE_ADVICE,
            shown);
    }
    g_autofree char *id = other_id ? g_strdup(other_id) : random_hex(ID_BYTES);
    Stored__Identity identity = STORED__IDENTITY__INIT;
    identity.id = id;
    return write_etcd(context, etcd, identity, error);
}

/* Of two new clusters that claim a store at once, at least one sees the other here, and gives way. */
static gboolean claim_store(const SchedulerContext *context, const InEtcd *etcd, const StoreIdentities *store,
                            GError **error)
{
    Stored__Identity identity = *etcd->identity;
    if (store->other_id || identity.is_in_store) {
        identity.generation = INT64_MAX;
        g_autoptr(GError) ignored = NULL;
        if (store->own)
            identity_tidy_store(context->store, &identity, &ignored);
        return identity_fail_for_store("etcd", identity.id, store, error);
    }
    if (!store->own)
        return identity_write_store(context->store, &identity, error);
    identity.is_in_store = TRUE;
    return write_etcd(context, etcd, identity, error);
}

/* Takes one step of the check, and sets `is_checked` if that was the last. The store is read before the etcd
 * that it is compared with, so a later write to either never looks like a mismatch. */
static gboolean check_once(SchedulerContext *context, GError **error)
{
    Continuity *continuity = context->continuity;
    g_autoptr(Arena) arena = arena_new();
    InEtcd etcd;
    StoreIdentities store = { 0 };
    Continuity known = *continuity;
    if (!identity_read_store(context->store, known.id ? known.id : "", &store, arena, error)) {
        error_recode(error, ERR_UNAVAILABLE);
        return FALSE;
    }
    if (!read_etcd(context, &etcd, arena, error))
        return FALSE;
    if (!etcd.identity)
        return give_identity(context, &etcd, store.other_id, error);
    take_over(continuity, etcd.identity);
    if (!known.id || known.is_in_store != etcd.identity->is_in_store)
        return TRUE; /* The store was read too early to be judged. */
    if (!store.own || !etcd.identity->is_in_store)
        return claim_store(context, &etcd, &store, error);
    if (identity_is_later(store.own, etcd.identity) && !context->config->hold_deletions)
        return fail(error, ERR_PRECONDITION,
                    "etcd is at revision %" PRId64 ", but the store has seen it at revision %" PRId64
                    "%s, so etcd is an older copy. " RESTORE_ADVICE,
                    etcd.identity->revision, store.own->revision,
                    store.own->generation > etcd.identity->generation ? " of a later restore" : "");
    Stored__Identity next = *etcd.identity;
    next.generation = MAX(g_get_real_time(), MAX(next.generation, store.own->generation) + 1);
    if (context->config->hold_deletions && !write_etcd(context, &etcd, next, error))
        return FALSE;
    if (context->config->hold_deletions)
        take_over(continuity, &next);
    continuity->is_checked = TRUE;
    return TRUE;
}

G_GNUC_NORETURN static void stop_scheduler(const char *reason)
{
    log_error("%s", reason);
    loop_exit(EXIT_FAILURE);
}

static void check(void *arg)
{
    SchedulerContext *context = arg;
    Continuity *continuity = context->continuity;
    gboolean has_seen_mismatch = FALSE;
    for (int64_t delay_ms = RETRY_MS; !continuity->is_checked;) {
        g_autoptr(GError) cause = NULL;
        if (check_once(context, &cause) || error_is(cause, ERR_ABORTED))
            continue;
        if (error_is(cause, ERR_PRECONDITION)) {
            if (has_seen_mismatch)
                stop_scheduler(cause->message);
            has_seen_mismatch = TRUE; /* Another scheduler may have begun the cluster between two reads. */
            continue;
        }
        if (delay_ms == RETRY_MS)
            log_warning("check the cluster's identity: %s", cause->message);
        cond_broadcast(&continuity->tried);
        coro_back_off(&delay_ms, RETRY_LIMIT_MS);
    }
    cond_broadcast(&continuity->tried);
}

/* Runners can go on without the store. Only a new cluster must first look at it. */
static gboolean go_on_unchecked(SchedulerContext *context)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) outage = NULL;
    InEtcd etcd;
    if (!read_etcd(context, &etcd, arena, &outage) || !etcd.is_in_use)
        return FALSE;
    if (etcd.identity)
        take_over(context->continuity, etcd.identity);
    else
        give_identity(context, &etcd, NULL, &outage);
    return etcd.identity != NULL;
}

/* ---- While it serves */

/* Returns what etcd has now. */
static const Stored__Identity *read_again(SchedulerContext *context, Arena *arena, GError **error)
{
    Continuity *continuity = context->continuity;
    int64_t generation = continuity->generation;
    InEtcd etcd;
    if (!read_etcd(context, &etcd, arena, error))
        return NULL;
    if (!etcd.identity || !g_str_equal(etcd.identity->id, continuity->id) ||
        etcd.identity->generation < generation)
        stop_scheduler(
            arena_printf(arena,
                         "this scheduler serves cluster %s, but etcd now holds another cluster or an "
                         "older copy. " RESTORE_ADVICE,
                         continuity->id));
    take_over(continuity, etcd.identity);
    return etcd.identity;
}

static void look_at_etcd(void *context)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) outage = NULL;
    read_again(context, arena, &outage);
}

static void on_reset(void *context, int64_t revision)
{
    coro_spawn(look_at_etcd, context);
}

static void on_changed(void *context, const EtcdPair *pair)
{
    coro_spawn(look_at_etcd, context);
}

void continuity_start(SchedulerContext *context)
{
    Continuity *continuity = context->continuity = g_new0(Continuity, 1);
    coro_spawn(check, context);
    while (!continuity->is_checked) {
        cond_wait(&continuity->tried, deadline_in(STORE_TIMEOUT_MS));
        if (!continuity->is_checked && go_on_unchecked(context))
            break;
    }
    mirror_start(context->etcd, &(Mirror){ .prefix = KEY_IDENTITY,
                                           .changes_only = TRUE,
                                           .reset = on_reset,
                                           .changed = on_changed,
                                           .context = context });
}

gboolean continuity_check_store(const SchedulerContext *context, GError **error)
{
    return context->continuity->is_checked ||
           fail(error, ERR_UNAVAILABLE, "the store has not answered since the scheduler started");
}

Stored__Identity *continuity_describe(const SchedulerContext *context, Arena *arena)
{
    Stored__Identity *identity = message_new(arena, &stored__identity__descriptor);
    identity->version = FORMAT_VERSION;
    identity->id = context->continuity->id;
    identity->generation = context->continuity->generation;
    identity->revision = etcd_highest_revision(context->etcd);
    identity->is_in_store = context->continuity->is_in_store;
    return identity;
}

gboolean continuity_check_node(SchedulerContext *context, const Stored__Identity *seen, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!identity_is_later(seen, continuity_describe(context, arena)))
        return TRUE;
    const Stored__Identity *present = read_again(context, arena, error);
    if (!present || !identity_is_later(seen, present))
        return present != NULL;
    /* A restore whose store is unreachable has not begun its generation yet. */
    if (context->config->hold_deletions && !context->continuity->is_checked)
        return fail(error, ERR_UNAVAILABLE, "the restore waits for the store");
    if (seen->generation > present->generation)
        stop_scheduler(
            "a node has seen etcd after a later restore, so etcd is an older copy. " RESTORE_ADVICE);
    return etcd_expect_revision(context->etcd, seen->revision, error);
}

typedef struct {
    SchedulerContext *context;
    GPtrArray *names;
    gboolean has_answer;
} NodePoll;

static gboolean ask_node(void *arg, size_t index, GError **error)
{
    NodePoll *node_poll = arg;
    SchedulerContext *context = node_poll->context;
    const char *name = node_poll->names->pdata[index];
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    const Cluster__Uptime *uptime =
        fleet_call(context->fleet, name, "GetStanding", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                   UPTIME_TIMEOUT_MS, arena, &cause);
    node_poll->has_answer |= uptime != NULL;
    if (!uptime)
        fleet_disconnect(context->fleet, name);
    else if (uptime->identity && g_str_equal(uptime->identity->id, context->continuity->id))
        continuity_check_node(context, uptime->identity, &cause);
    return TRUE;
}

/* While the store has not answered, a node without a lease is asked too. */
static gboolean is_worth_asking(const NodeInfo *node_info, const void *arg)
{
    const Continuity *continuity = arg;
    return node_info->state == NODE_READY || (!continuity->is_checked && !node_info->record->removed);
}

/* FALSE if it has asked some, and none has answered. */
static gboolean ask_nodes(SchedulerContext *context)
{
    g_autoptr(GPtrArray) names =
        fleet_sample_nodes(context->fleet, NODES_ASKED, is_worth_asking, context->continuity);
    NodePoll node_poll = { .context = context, .names = names };
    g_autoptr(GError) ignored = NULL;
    parallel_for(names->len, NODES_ASKED, ask_node, &node_poll, &ignored);
    return node_poll.has_answer || !names->len;
}

void continuity_ask_nodes(SchedulerContext *context)
{
    for (int64_t delay_ms = RETRY_MS; !ask_nodes(context) && !context->continuity->is_checked;
         coro_back_off(&delay_ms, UPTIME_TIMEOUT_MS))
        if (delay_ms == RETRY_MS)
            log_warning("waiting for the store or a node to confirm that etcd is no older copy");
}

gboolean continuity_record(SchedulerContext *context, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!context->continuity->is_checked || !read_again(context, arena, error))
        return !*error;
    const Stored__Identity *identity = continuity_describe(context, arena);
    if (identity->revision == context->continuity->recorded_revision)
        return TRUE;
    if (!identity_write_store(context->store, identity, error))
        return FALSE;
    context->continuity->recorded_revision = identity->revision;
    return context->config->hold_deletions || identity_tidy_store(context->store, identity, error);
}
