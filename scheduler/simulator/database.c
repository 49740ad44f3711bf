#include "scheduler/simulator/database.h"

#include "common/base/text.h"
#include "scheduler/etcd/gateway.h"
#include "scheduler/simulator/world.h"

#define LIMIT_OPERATIONS 128
#define OUT_OF_RANGE 11

typedef struct {
    int64_t revision, lease;
    GBytes *value; /* NULL for a deletion. */
} Version;

typedef struct {
    int64_t id, seconds, expiry;
    GPtrArray *keys; /* That have been put under it. */
} Lease;

static struct {
    GTree *keys; /* To arrays of Version, oldest first. */
    GTree *leases;
    int64_t revision, compacted, last_lease;
    GArray *changes; /* Of the revision in the making. */
    ChangesFunc changed;
} database;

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
    database.changed = changed;
}

/* ---- JSON */

static json_t *number(int64_t value)
{
    return json_sprintf("%" G_GINT64_FORMAT, value);
}

static int64_t number_in(const json_t *object, const char *name)
{
    return gateway_number(object, name) + json_integer_value(json_object_get(object, name));
}

static char *text_in(const json_t *object, const char *name, size_t *size)
{
    const char *encoded = json_string_value(json_object_get(object, name));
    g_autofree guchar *bytes = encoded ? g_base64_decode(encoded, size) : NULL;
    return encoded ? g_string_free(g_string_new_len((char *)bytes, (gssize)*size), FALSE) : NULL;
}

static json_t *describe(const EtcdPair *pair)
{
    return json_pack("{so so* so}", "key", gateway_bytes(binary_from_string(pair->key)), "value",
                     pair->value.len ? gateway_bytes(pair->value) : NULL, "mod_revision",
                     number(pair->revision));
}

static json_t *refuse(int code, const char *message)
{
    return json_pack("{ss ss si}", "error", message, "message", message, "code", code);
}

/* ---- Keys */

typedef struct {
    char *from, *to;
} Span;

static Span span_of(const json_t *request)
{
    char *from = text_in(request, "key", &(size_t){ 0 }), *to = text_in(request, "range_end", &(size_t){ 0 });
    g_assert(from);
    return (Span){ from, to ? to : g_strconcat(from, "\x01", NULL) };
}

static void span_clear(Span *span)
{
    g_free(span->from);
    g_free(span->to);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Span, span_clear)

#define for_each_key(at, span)                                                                               \
    for (GTreeNode * (at) = g_tree_lower_bound(database.keys, (span).from);                                  \
         (at) && strcmp(g_tree_node_key(at), (span).to) < 0; (at) = g_tree_node_next(at))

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
    return (EtcdPair){ key, version->value ? binary_from_bytes(version->value) : (Binary){ 0 },
                       version->revision };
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
    Version version = { database.revision + 1, lease, value };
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

static json_t *read_range(const json_t *request)
{
    g_auto(Span) span = span_of(request);
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(EtcdPair));
    int64_t revision = number_in(request, "revision"), least = number_in(request, "min_mod_revision");
    guint limit = number_in(request, "limit") ? number_in(request, "limit") : G_MAXINT;
    const char *order = json_string_value(json_object_get(request, "sort_order"));
    for_each_key(at, span)
    {
        const Version *version = version_at(g_tree_node_value(at), revision ? revision : database.revision);
        if (version && version->revision >= least)
            g_array_append_vals(found, (EtcdPair[]){ pair_of(g_tree_node_key(at), version) }, 1);
        if (!order && found->len > limit)
            break;
    }
    if (json_object_get(request, "sort_target"))
        g_array_sort(found, compare_revisions);
    json_t *pairs = json_array();
    for (guint i = 0; i < MIN(found->len, limit); i++)
        json_array_append_new(
            pairs,
            describe(&g_array_index(found, EtcdPair, g_strcmp0(order, "DESCEND") ? i : found->len - 1 - i)));
    return json_pack("{s{so sb}}", "response_range", "kvs", pairs, "more", found->len > limit);
}

static json_t *put(const json_t *request)
{
    size_t size = 0;
    g_autofree char *key = text_in(request, "key", &size);
    char *value = text_in(request, "value", &size);
    int64_t id = number_in(request, "lease");
    if (id)
        g_ptr_array_add(((Lease *)g_tree_lookup(database.leases, &id))->keys, g_strdup(key));
    write_key(key, g_bytes_new_take(value, size), id);
    return json_object();
}

static json_t *delete_range(const json_t *request)
{
    g_auto(Span) span = span_of(request);
    for_each_key(at, span)
    {
        if (version_at(g_tree_node_value(at), INT64_MAX))
            write_key(g_tree_node_key(at), NULL, 0);
    }
    return json_object();
}

static gboolean holds(const json_t *condition)
{
    g_autofree char *key = text_in(condition, "key", &(size_t){ 0 });
    const Version *version = version_at(g_tree_lookup(database.keys, key), database.revision);
    return (version ? version->revision : 0) == number_in(condition, "mod_revision");
}

/* What is found before anything is written, or NULL. */
static json_t *find_fault(const json_t *request, size_t limit)
{
    const json_t *operations = json_object_get(request, "success");
    size_t count = MAX(json_array_size(operations), json_array_size(json_object_get(request, "compare")));
    promise(count <= limit, "a transaction has too many operations");
    json_t *fault = NULL;
    for (size_t i = 0; i < json_array_size(operations) && !fault; i++) {
        const json_t *operation = json_array_get(operations, i);
        int64_t revision = number_in(json_object_get(operation, "request_range"), "revision");
        int64_t lease = number_in(json_object_get(operation, "request_put"), "lease");
        if (revision && revision < database.compacted)
            fault = refuse(OUT_OF_RANGE, "required revision has been compacted");
        else if (lease && !g_tree_lookup(database.leases, &lease))
            fault = refuse(ERR_NOT_FOUND, "requested lease not found");
        else if (json_object_get(operation, "request_txn"))
            fault = find_fault(json_object_get(operation, "request_txn"), limit - count);
    }
    return fault;
}

static json_t *transact(const json_t *request)
{
    const json_t *conditions = json_object_get(request, "compare"),
                 *operations = json_object_get(request, "success");
    for (size_t i = 0; i < json_array_size(conditions); i++)
        if (!holds(json_array_get(conditions, i)))
            return json_object();
    json_t *responses = json_array();
    for (size_t i = 0; i < json_array_size(operations); i++) {
        void *only = json_object_iter(json_array_get(operations, i));
        const char *kind = json_object_iter_key(only);
        const json_t *operation = json_object_iter_value(only);
        json_array_append_new(responses, g_str_equal(kind, "request_range") ? read_range(operation)
                                         : g_str_equal(kind, "request_put") ? put(operation)
                                         : g_str_equal(kind, "request_txn")
                                             ? json_pack("{so}", "response_txn", transact(operation))
                                             : delete_range(operation));
    }
    return json_pack("{sb so}", "succeeded", 1, "responses", responses);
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

static json_t *grant(int64_t seconds)
{
    Lease *lease = g_new(Lease, 1);
    *lease = (Lease){ ++database.last_lease, seconds, 0, g_ptr_array_new_with_free_func(g_free) };
    extend(NULL, lease, NULL);
    g_tree_insert(database.leases, &lease->id, lease);
    return json_pack("{so}", "ID", number(lease->id));
}

static json_t *renew(int64_t id)
{
    Lease *lease = g_tree_lookup(database.leases, &id);
    if (!lease || lease->expiry <= world.now)
        return json_pack("{s{}}", "result");
    extend(NULL, lease, NULL);
    return json_pack("{s{so}}", "result", "TTL", number(lease->seconds));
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

static json_t *compact(int64_t revision)
{
    if (revision <= database.compacted)
        return refuse(OUT_OF_RANGE, "required revision has been compacted");
    g_autoptr(GPtrArray) emptied = g_ptr_array_new();
    database.compacted = revision;
    g_tree_foreach(database.keys, drop_history, emptied);
    for (guint i = 0; i < emptied->len; i++)
        g_tree_remove(database.keys, emptied->pdata[i]);
    return json_object();
}

json_t *database_answer(const char *path, const json_t *request)
{
    json_t *answer = g_str_equal(path, "lease/grant")       ? grant(number_in(request, "TTL"))
                     : g_str_equal(path, "lease/keepalive") ? renew(number_in(request, "ID"))
                     : g_str_equal(path, "kv/compaction")   ? compact(number_in(request, "revision"))
                                                            : find_fault(request, LIMIT_OPERATIONS);
    answer = answer ? answer : transact(request);
    end_revision();
    json_object_set_new(answer, "header", json_pack("{so}", "revision", number(database.revision)));
    return answer;
}

json_t *database_tell(const json_t *request, const EtcdPair *changes, size_t count)
{
    g_auto(Span) span = span_of(json_object_get(request, "create_request"));
    json_t *events = NULL;
    for (const EtcdPair *change = changes; change < changes + count; change++) {
        if (strcmp(change->key, span.from) < 0 || strcmp(change->key, span.to) >= 0)
            continue;
        events = events ? events : json_array();
        json_array_append_new(events, json_pack("{so}", "kv", describe(change)));
    }
    return events ? json_pack("{s{so}}", "result", "events", events) : NULL;
}

json_t *database_catch_up(const json_t *request)
{
    const json_t *range = json_object_get(request, "create_request");
    int64_t start = number_in(range, "start_revision");
    if (start < database.compacted)
        return json_pack("{s{sb}}", "result", "canceled", 1);
    g_auto(Span) span = span_of(range);
    g_autoptr(GArray) missed = g_array_new(FALSE, FALSE, sizeof(EtcdPair));
    for_each_key(at, span)
    {
        const GArray *versions = g_tree_node_value(at);
        for (const Version *version = (Version *)versions->data;
             version < (Version *)versions->data + versions->len; version++)
            if (version->revision >= start)
                g_array_append_vals(missed, (EtcdPair[]){ pair_of(g_tree_node_key(at), version) }, 1);
    }
    g_array_sort(missed, compare_revisions);
    return database_tell(request, (EtcdPair *)missed->data, missed->len);
}

size_t database_count(const char *prefix, size_t *versions)
{
    g_autoptr(Arena) arena = arena_new();
    Span span = { (char *)prefix, etcd_prefix_end(arena, prefix) };
    size_t count = *versions = 0;
    for_each_key(at, span)
    {
        count += version_at(g_tree_node_value(at), database.revision) != NULL;
        *versions += ((GArray *)g_tree_node_value(at))->len;
    }
    return count;
}
