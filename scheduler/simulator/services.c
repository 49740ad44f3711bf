#include "scheduler/simulator/services.h"

#include "common/base/text.h"
#include "common/store/backend.h"
#include "scheduler/simulator/database.h"
#include "scheduler/simulator/observer.h"
#include "snapshot/snapshot.h"

#define EXPIRY_CHECK_US (500 * MS)
#define LOSS_CHANCE 0.0005

Services services;

/* ---- etcd */

/* Counted. */
struct HttpCall {
    Process *process;
    char *path;
    json_t *request;
    int64_t deadline, last_arrival;
    GQueue lines;
    gboolean is_refused, is_over;
    Cond changed;
};

typedef struct {
    HttpCall *call;
    json_t *line;
} Answer;

static GQueue watches;

static void call_clear(void *arg)
{
    HttpCall *call = arg;
    g_free(call->path);
    json_decref(call->request);
    g_queue_clear_full(&call->lines, (GDestroyNotify)g_bytes_unref);
}

static void call_release(HttpCall *call)
{
    g_rc_box_release_full(call, call_clear);
}

static void on_answer(void *arg)
{
    g_autofree Answer *answer = arg;
    char *text = answer->line ? json_dumps(answer->line, JSON_COMPACT) : NULL;
    if (text)
        g_queue_push_tail(&answer->call->lines, g_bytes_new_take(text, strlen(text)));
    answer->call->is_refused |= !text;
    cond_broadcast(&answer->call->changed);
    json_decref(answer->line);
    call_release(answer->call);
}

/* Takes the line. NULL breaks the connection. */
static void answer(HttpCall *call, json_t *line)
{
    int64_t arrival = world_arrival(NULL, call->process);
    call->last_arrival = MAX(arrival, call->last_arrival);
    world_at(call->last_arrival, call->process, on_answer,
             g_memdup2(&(Answer){ g_rc_box_acquire(call), line }, sizeof(Answer)));
}

static void on_request(void *arg)
{
    HttpCall *call = arg;
    if (world.now < services.etcd_back_at) {
        answer(call, NULL);
    } else if (g_str_equal(call->path, "watch")) {
        json_t *line = database_catch_up(call->request);
        if (line)
            answer(call, line);
        g_queue_push_tail(&watches, g_rc_box_acquire(call));
    } else {
        g_autoptr(json_t) line = database_answer(call->path, call->request);
        answer(call, world.is_stormy && chance(LOSS_CHANCE) ? NULL : json_incref(line));
    }
    call_release(call);
}

static void on_changes(const EtcdPair *changes, size_t count)
{
    observer_see_changes(changes, count);
    for (GList *link = watches.head, *next = NULL; link; link = next) {
        HttpCall *watch = link->data;
        next = link->next;
        if (watch->is_over || watch->process->is_dead) {
            g_queue_delete_link(&watches, link);
            call_release(watch);
            continue;
        }
        json_t *line = database_tell(watch->request, changes, count);
        if (line)
            answer(watch, line);
    }
}

static void keep_expiring(void *unused)
{
    if (world.now < services.etcd_back_at + EXPIRY_CHECK_US)
        database_extend_leases();
    else
        database_expire_leases();
    world_at(world.now + EXPIRY_CHECK_US, NULL, keep_expiring, NULL);
}

HttpClient *http_client_new(const char *ca_file, const char *cert_file, const char *key_file)
{
    return NULL;
}

HttpCall *http_send(HttpClient *client, const HttpRequest *request)
{
    HttpCall *call = g_rc_box_new0(HttpCall);
    *call = (HttpCall){ world.current, g_strdup(strstr(request->url, "/v3/") + strlen("/v3/")),
                        json_loadb((char *)request->body.data, request->body.len, 0, NULL),
                        request->timeout_ms ? deadline_in(request->timeout_ms) : FOREVER };
    world_at(world_arrival(world.current, NULL), NULL, on_request, g_rc_box_acquire(call));
    return call;
}

void http_call_free(HttpCall *call)
{
    call->is_over = TRUE;
    call_release(call);
}

static void stop_waiting(void *call)
{
    cond_broadcast(&((HttpCall *)call)->changed);
    call_release(call);
}

GBytes *http_read_line(HttpCall *call, int64_t deadline, GError **error)
{
    while (!call->lines.length && !call->is_refused && cond_wait(&call->changed, deadline))
        ;
    if (!call->lines.length)
        error_set(error, call->is_refused ? ERR_UNAVAILABLE : ERR_TIMEOUT, "etcd does not answer");
    return g_queue_pop_head(&call->lines);
}

GBytes *http_read_all(HttpCall *call, GError **error)
{
    world_at(call->deadline, call->process, stop_waiting, g_rc_box_acquire(call));
    cond_wait_through(&call->changed);
    return http_read_line(call, 0, error);
}

long http_status(const HttpCall *call)
{
    return 200;
}

int http_times_sent(const HttpCall *call)
{
    return 1;
}

/* ---- The store */

static GTree *objects;

static gboolean travel(const Process *from, const Process *to, GError **error)
{
    for (int64_t arrival = world_arrival(from, to) + between(0, 20 * MS); !deadline_passed(arrival);)
        coro_park(arrival);
    return (world.now >= services.store_back_at && !(world.is_stormy && chance(LOSS_CHANCE))) ||
           fail(error, ERR_UNAVAILABLE, "the store does not answer");
}

static gboolean put(Store *store, const char *key, Binary data, GError **error)
{
    if (!travel(world.current, NULL, error))
        return FALSE;
    g_tree_insert(objects, g_strdup(key), g_bytes_new(data.data, data.len));
    return travel(NULL, world.current, error);
}

static GBytes *get(Store *store, const char *key, StoreRange range, GError **error)
{
    GBytes *data = travel(world.current, NULL, error) ? services_peek(key) : NULL;
    if (data)
        return range.whole ? g_bytes_ref(data) : g_bytes_new_from_bytes(data, range.offset, range.length);
    if (!*error)
        error_set(error, ERR_NOT_FOUND, "there is no such object");
    return NULL;
}

static gboolean remove_object(Store *store, const char *key, GError **error)
{
    if (!travel(world.current, NULL, error))
        return FALSE;
    observer_see_deletion(key);
    g_tree_remove(objects, key);
    return TRUE;
}

static gboolean list(Store *store, const char *prefix, gboolean folders, GArray *items, GError **error)
{
    if (!travel(world.current, NULL, error))
        return FALSE;
    for (GTreeNode *at = g_tree_lower_bound(objects, prefix);
         at && g_str_has_prefix(g_tree_node_key(at), prefix); at = g_tree_node_next(at)) {
        const char *key = g_tree_node_key(at), *slash = strchr(key + strlen(prefix), '/');
        gboolean is_listed =
            items->len && g_str_has_prefix(key, g_array_index(items, StoreItem, items->len - 1).key);
        if (!folders)
            g_array_append_vals(items, &(StoreItem){ g_strdup(key), g_bytes_get_size(g_tree_node_value(at)) },
                                1);
        else if (slash && !is_listed)
            g_array_append_vals(items, &(StoreItem){ g_strndup(key, slash + 1 - key) }, 1);
    }
    return travel(NULL, world.current, error);
}

GBytes *services_peek(const char *key)
{
    return g_tree_lookup(objects, key);
}

/* The real one would bring the real HTTP client with it. */
Store *s3_store_open(const char *url, GError **error)
{
    g_assert_not_reached();
}

typeof(snapshot_mark) __wrap_snapshot_mark;

/* A simulated snapshot is one object. */
gboolean __wrap_snapshot_mark(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *names,
                              GError **error)
{
    g_hash_table_add(names, g_strdup(snapshot->map));
    return TRUE;
}

void services_start(void)
{
    static Store store = { put, get, remove_object, list };
    services.store = &store;
    objects = g_tree_new_full(text_compare, NULL, g_free, (GDestroyNotify)g_bytes_unref);
    database_start(on_changes);
    keep_expiring(NULL);
}
