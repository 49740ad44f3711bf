#include "scheduler/simulator/database.h"

#include "common/base/text.h"
#include "scheduler/simulator/world.h"

#define LIMIT_OPERATIONS 128

typedef struct {
    int64_t revision, lease;
    GBytes *value; /* NULL for a deletion. */
    int64_t writes;
} Version;

typedef struct {
    int64_t id, seconds, expiry;
    GPtrArray *keys; /* That have been put under it. */
} Lease;

typedef struct {
    GTree *keys; /* To arrays of Version, oldest first. */
    GTree *leases;
    int64_t revision, compacted;
    GArray *changes; /* Of the revision in the making. */
    ChangesFunc changed;
} Database;

static Database database, set_aside;

static int compare_ids(const void *a, const void *b, void *unused)
{
    return (int)(*(const int64_t *)a - *(const int64_t *)b);
}

static void free_lease(void *arg)
{
    g_autofree Lease *lease = arg;
    g_ptr_array_unref(lease->keys);
}

void database_start(ChangesFunc changed)
{
    database.keys = g_tree_new_full(text_compare, NULL, g_free, (GDestroyNotify)g_array_unref);
    database.leases = g_tree_new_full(compare_ids, NULL, NULL, free_lease);
    database.changes = g_array_new(FALSE, FALSE, sizeof(EtcdPair));
    database.revision = 1;
    database.compacted = 0;
    database.changed = changed;
}

/* ---- Keys */

typedef struct {
    const char *from, *to; /* The second is empty for the one key. */
} Span;

static gboolean span_has(Span span, const char *key)
{
    return *span.to ? strcmp(key, span.from) >= 0 && strcmp(key, span.to) < 0 : g_str_equal(key, span.from);
}

static Etcd__Pair *describe(const EtcdPair *pair, Arena *arena)
{
    Etcd__Pair *wire = message_new(arena, &etcd__pair__descriptor);
    wire->key = arena_strdup(arena, pair->key);
    wire->value = (Binary){ pair->value.len, arena_copy(arena, pair->value.data, pair->value.len) };
    wire->mod_revision = pair->revision;
    wire->version = pair->writes;
    return wire;
}

#define for_each_key(at, span)                                                                               \
    for (GTreeNode * (at) = g_tree_lower_bound(database.keys, (span).from);                                  \
         (at) && span_has(span, g_tree_node_key(at)); (at) = g_tree_node_next(at))

/* NULL if the key did not exist then. */
static const Version *version_at(const GArray *versions, int64_t revision)
{
    guint count = versions ? versions->len : 0;
    while (count && g_array_index(versions, Version, count - 1).revision > revision)
        count--;
    return count && g_array_index(versions, Version, count - 1).value
               ? &g_array_index(versions, Version, count - 1)
               : NULL;
}

static EtcdPair pair_of(const char *key, const Version *version)
{
    return (EtcdPair){ .key = key,
                       .value = version->value ? binary_from_bytes(version->value) : (Binary){ 0 },
                       .revision = version->revision,
                       .writes = version->writes };
}

static void clear_version(void *version)
{
    g_clear_pointer(&((Version *)version)->value, g_bytes_unref);
}

/* Takes the value. */
static void write_key(const char *key, GBytes *value, int64_t lease)
{
    if (!g_tree_lookup(database.keys, key)) {
        GArray *versions = g_array_new(FALSE, FALSE, sizeof(Version));
        g_array_set_clear_func(versions, clear_version);
        g_tree_insert(database.keys, g_strdup(key), versions);
    }
    GTreeNode *at = g_tree_lookup_node(database.keys, key);
    GArray *versions = g_tree_node_value(at);
    const Version *former = version_at(versions, INT64_MAX);
    Version version = { .revision = database.revision + 1,
                        .lease = lease,
                        .value = value,
                        .writes = former ? former->writes + 1 : 1 };
    promise(!versions->len || g_array_index(versions, Version, versions->len - 1).revision < version.revision,
            "a transaction writes %s twice", key);
    g_array_append_val(versions, version);
    EtcdPair change = pair_of(g_tree_node_key(at), &version);
    g_array_append_val(database.changes, change);
}

static void end_revision(void)
{
    if (!database.changes->len)
        return;
    database.revision++;
    database.changed((EtcdPair *)database.changes->data, database.changes->len);
    g_array_set_size(database.changes, 0);
}

/* ---- Transactions */

static int compare_revisions(const void *a, const void *b)
{
    return (int)(((const EtcdPair *)a)->revision - ((const EtcdPair *)b)->revision);
}

static Etcd__Page *read_range(const Etcd__Range *range, Arena *arena)
{
    Span span = { .from = range->key, .to = range->range_end };
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(EtcdPair));
    guint limit = range->limit ? range->limit : G_MAXINT;
    for_each_key(at, span)
    {
        const Version *version =
            version_at(g_tree_node_value(at), range->revision ? range->revision : database.revision);
        if (version && version->revision >= range->min_mod_revision)
            g_array_append_vals(found, (EtcdPair[]){ pair_of(g_tree_node_key(at), version) }, 1);
    }
    if (range->sort_key)
        g_array_sort(found, compare_revisions);
    Etcd__Page *page = message_new(arena, &etcd__page__descriptor);
    page->more = found->len > limit;
    page->count = found->len;
    for (guint i = 0; i < MIN(found->len, limit); i++) {
        guint index = range->order == ETCD__RANGE__ORDER__DESCENDING ? found->len - 1 - i : i;
        message_append(arena, page, pairs, describe(&g_array_index(found, EtcdPair, index), arena));
    }
    return page;
}

static void put(const Etcd__Put *request)
{
    if (request->lease)
        g_ptr_array_add(((Lease *)g_tree_lookup(database.leases, &request->lease))->keys,
                        g_strdup(request->key));
    write_key(request->key, g_bytes_new(request->value.data, request->value.len), request->lease);
}

static void delete_range(const Etcd__Delete *request)
{
    Span span = { .from = request->key, .to = request->range_end };
    for_each_key(at, span)
    {
        if (version_at(g_tree_node_value(at), INT64_MAX))
            write_key(g_tree_node_key(at), NULL, 0);
    }
}

static gboolean holds(const Etcd__Condition *condition)
{
    const Version *version = version_at(g_tree_lookup(database.keys, condition->key), database.revision);
    if (condition->target == ETCD__CONDITION__TARGET__VERSION)
        return (version ? version->writes : 0) < condition->version;
    return (version ? version->revision : 0) == condition->mod_revision;
}

/* For what is found before anything is written. */
static gboolean check(const Etcd__TxnRequest *request, size_t limit, GError **error)
{
    size_t count = MAX(request->n_operations, request->n_conditions);
    promise(count <= limit, "a transaction has too many operations");
    for (size_t i = 0; i < request->n_operations; i++) {
        const Etcd__Operation *operation = request->operations[i];
        if (operation->range && operation->range->revision && operation->range->revision < database.compacted)
            return fail(error, DATABASE_COMPACTED, "required revision has been compacted");
        if (operation->put && operation->put->lease &&
            !g_tree_lookup(database.leases, &operation->put->lease))
            return fail(error, ERR_NOT_FOUND, "requested lease not found");
        if (operation->txn && !check(operation->txn, limit - count, error))
            return FALSE;
    }
    return TRUE;
}

static Etcd__TxnResponse *transact(const Etcd__TxnRequest *request, Arena *arena)
{
    Etcd__TxnResponse *response = message_new(arena, &etcd__txn_response__descriptor);
    for (size_t i = 0; i < request->n_conditions; i++)
        if (!holds(request->conditions[i]))
            return response;
    response->succeeded = TRUE;
    for (size_t i = 0; i < request->n_operations; i++) {
        const Etcd__Operation *operation = request->operations[i];
        Etcd__Outcome *outcome = message_new(arena, &etcd__outcome__descriptor);
        message_append(arena, response, outcomes, outcome);
        if (operation->range) {
            outcome->page = read_range(operation->range, arena);
        } else if (operation->put) {
            put(operation->put);
        } else if (operation->delete_) {
            delete_range(operation->delete_);
        } else {
            outcome->txn = message_new(arena, &etcd__nested_outcome__descriptor);
            outcome->txn->succeeded = transact(operation->txn, arena)->succeeded;
        }
    }
    return response;
}

Etcd__TxnResponse *database_transact(const Etcd__TxnRequest *request, Arena *arena, GError **error)
{
    if (!check(request, LIMIT_OPERATIONS, error))
        return NULL;
    Etcd__TxnResponse *response = transact(request, arena);
    end_revision();
    response->header = database_header(arena);
    return response;
}

Etcd__Header *database_header(Arena *arena)
{
    Etcd__Header *header = message_new(arena, &etcd__header__descriptor);
    header->revision = database.revision;
    return header;
}

/* ---- Leases */

static gboolean extend(void *id, void *value, void *unused)
{
    Lease *lease = value;
    lease->expiry = world.now + lease->seconds * SECONDS;
    return FALSE;
}

void database_extend_leases(void)
{
    g_tree_foreach(database.leases, extend, NULL);
}

static Etcd__LeaseTerms *renew(Lease *lease, Arena *arena)
{
    Etcd__LeaseTerms *terms = message_new(arena, &etcd__lease_terms__descriptor);
    if (lease) {
        extend(NULL, lease, NULL);
        terms->id = lease->id;
        terms->seconds = lease->seconds;
    }
    return terms;
}

Etcd__LeaseTerms *database_grant(const Etcd__GrantRequest *request, Arena *arena)
{
    static int64_t last_id;
    Lease *lease = g_new(Lease, 1);
    *lease = (Lease){ .id = ++last_id,
                      .seconds = request->seconds,
                      .expiry = 0,
                      .keys = g_ptr_array_new_with_free_func(g_free) };
    g_tree_insert(database.leases, &lease->id, lease);
    return renew(lease, arena);
}

Etcd__LeaseTerms *database_renew(const Etcd__RenewRequest *request, Arena *arena)
{
    Lease *lease = g_tree_lookup(database.leases, &request->id);
    return renew(lease && lease->expiry > world.now ? lease : NULL, arena);
}

void database_expire_leases(void)
{
    for (GTreeNode *at = g_tree_node_first(database.leases); at;) {
        const Lease *lease = g_tree_node_value(at);
        int64_t id = lease->id;
        for (guint i = 0; lease->expiry <= world.now && i < lease->keys->len; i++) {
            const Version *version =
                version_at(g_tree_lookup(database.keys, lease->keys->pdata[i]), INT64_MAX);
            if (version && version->lease == id)
                write_key(lease->keys->pdata[i], NULL, 0);
        }
        if (lease->expiry <= world.now)
            g_tree_remove(database.leases, &id);
        end_revision();
        at = g_tree_upper_bound(database.leases, &id);
    }
}

/* ---- History */

static gboolean drop_history(void *key, void *value, void *emptied)
{
    GArray *versions = value;
    while (versions->len > 1 && g_array_index(versions, Version, 1).revision <= database.compacted)
        g_array_remove_index(versions, 0);
    const Version *last = &g_array_index(versions, Version, versions->len - 1);
    if (!last->value && last->revision < database.compacted)
        g_ptr_array_add(emptied, key);
    return FALSE;
}

Etcd__Unread *database_compact(const Etcd__CompactRequest *request, Arena *arena, GError **error)
{
    if (request->revision <= database.compacted) {
        error_set(error, DATABASE_COMPACTED, "required revision has been compacted");
        return NULL;
    }
    g_autoptr(GPtrArray) emptied = g_ptr_array_new();
    database.compacted = request->revision;
    g_tree_foreach(database.keys, drop_history, emptied);
    for (guint i = 0; i < emptied->len; i++)
        g_tree_remove(database.keys, emptied->pdata[i]);
    return message_new(arena, &etcd__unread__descriptor);
}

Etcd__WatchResponse *database_tell(const Etcd__WatchStart *watch, const EtcdPair *changes, size_t count,
                                   Arena *arena)
{
    Etcd__WatchResponse *response = message_new(arena, &etcd__watch_response__descriptor);
    for (const EtcdPair *change = changes; change < changes + count; change++) {
        if (!span_has((Span){ .from = watch->key, .to = watch->range_end }, change->key))
            continue;
        Etcd__Event *event = message_new(arena, &etcd__event__descriptor);
        event->pair = describe(change, arena);
        message_append(arena, response, events, event);
    }
    return response->n_events ? response : NULL;
}

Etcd__WatchResponse *database_catch_up(const Etcd__WatchStart *watch, Arena *arena)
{
    if (watch->start_revision < database.compacted) {
        Etcd__WatchResponse *response = message_new(arena, &etcd__watch_response__descriptor);
        response->canceled = TRUE;
        return response;
    }
    Span span = { .from = watch->key, .to = watch->range_end };
    g_autoptr(GArray) missed = g_array_new(FALSE, FALSE, sizeof(EtcdPair));
    for_each_key(at, span)
    {
        const GArray *versions = g_tree_node_value(at);
        for (const Version *version = (Version *)versions->data;
             version < (Version *)versions->data + versions->len; version++)
            if (version->revision >= watch->start_revision)
                g_array_append_vals(missed, (EtcdPair[]){ pair_of(g_tree_node_key(at), version) }, 1);
    }
    g_array_sort(missed, compare_revisions);
    return database_tell(watch, (EtcdPair *)missed->data, missed->len, arena);
}

size_t database_count(const char *prefix, size_t *versions)
{
    g_autoptr(Arena) arena = arena_new();
    Span span = { .from = prefix, .to = etcd_prefix_end(arena, prefix) };
    size_t count = *versions = 0;
    for_each_key(at, span)
    {
        count += version_at(g_tree_node_value(at), database.revision) != NULL;
        *versions += ((GArray *)g_tree_node_value(at))->len;
    }
    return count;
}

/* ---- The wrong data folder */

static gboolean copy_key(void *key, void *versions, void *revision)
{
    const Version *version = version_at(versions, *(int64_t *)revision);
    if (!version)
        return FALSE;
    database.revision = version->revision - 1;
    write_key(key, g_bytes_ref(version->value), 0);
    return FALSE;
}

void database_replace(gboolean is_empty, ChangesFunc changed)
{
    set_aside = database;
    database_start(changed);
    int64_t revision = is_empty ? 1 : MAX(set_aside.revision / 2, 1);
    g_tree_foreach(set_aside.keys, copy_key, &revision);
    g_array_set_size(database.changes, 0);
    database.revision = database.compacted = revision;
}

void database_put_back(void)
{
    g_tree_unref(database.keys);
    g_tree_unref(database.leases);
    g_array_unref(database.changes);
    database = set_aside;
}
