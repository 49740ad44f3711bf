#include "scheduler/state/cluster/fleet.h"

#include "common/base/text.h"
#include "common/crypto/crypto.h"
#include "common/crypto/pki.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/etcd/mirror.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* What is known under a node's name. */
typedef struct {
    NodeInfo info;
    Arena *arena;   /* Holds the record. */
    GQueue runners; /* The runners that are placed on it. */
    gboolean is_alive;
    char *address; /* The address to which the channel connects. */
    RpcChannel *channel;
} Node;

typedef struct {
    Arena *arena;
    ActiveRunner active;
    const Node *node; /* The node that it is placed on, or NULL. */
    GList on_node;
} Runner;

struct Fleet {
    const RpcTls *tls;
    GTree *nodes;        /* By name. */
    GHashTable *runners; /* By TENANT/NAME. */
    GHashTable *tenants; /* The Load of their placed runners. */
    int64_t nodes_revision, runners_revision;
    Cond alarm;
};

/* ---- Nodes */

static void close_channel(Node *node, const char *why)
{
    if (node->channel)
        rpc_channel_abort(node->channel, why);
    g_clear_pointer(&node->channel, rpc_channel_free);
    g_clear_pointer(&node->address, g_free);
}

static void free_node(void *arg)
{
    g_autofree Node *node = arg;
    close_channel(node, "the node is gone");
    g_clear_pointer(&node->arena, arena_free);
}

static Node *obtain_node(const Fleet *fleet, const char *name)
{
    Node *node = g_tree_lookup(fleet->nodes, name);
    if (!node) {
        node = g_new0(Node, 1);
        node->info.silent_since = g_get_monotonic_time();
        g_tree_insert(fleet->nodes, g_strdup(name), node);
    }
    return node;
}

static void drop_if_empty(const Fleet *fleet, const char *name, const Node *node)
{
    if (!node->info.record && !node->is_alive && !node->runners.length)
        g_tree_remove(fleet->nodes, name);
}

static void note_lease(Node *node, gboolean is_alive)
{
    if (node->is_alive && !is_alive)
        node->info.silent_since = g_get_monotonic_time();
    node->is_alive = is_alive;
}

static gboolean forget_node(void *name, void *node, void *unused)
{
    note_lease(node, FALSE);
    ((Node *)node)->info.record = NULL;
    return FALSE;
}

static void reset_nodes(void *arg, int64_t revision)
{
    Fleet *fleet = arg;
    g_tree_foreach(fleet->nodes, forget_node, NULL);
    fleet->nodes_revision = revision;
}

static void change_node(void *arg, const EtcdPair *pair)
{
    Fleet *fleet = arg;
    const char *name = strrchr(pair->key, '/') + 1;
    Node *node = obtain_node(fleet, name);
    fleet->nodes_revision = MAX(fleet->nodes_revision, pair->revision);
    if (g_str_has_prefix(pair->key, KEYS_ALIVE)) {
        note_lease(node, pair->value.len > 0);
    } else {
        g_clear_pointer(&node->arena, arena_free);
        node->arena = arena_new();
        node->info.record = mirror_decode(pair, &stored__node__descriptor, node->arena);
        node->info.revision = pair->revision;
    }
    gboolean is_lost = node->info.record && node->info.record->lost;
    if (is_lost)
        close_channel(node, "the node is lost");
    if (is_lost || !pair->value.len)
        cond_broadcast(&fleet->alarm);
    drop_if_empty(fleet, name, node);
}

static NodeInfo describe(const Node *node)
{
    if (!node || !node->info.record)
        return (NodeInfo){ .state = NODE_UNREACHABLE };
    NodeInfo info = node->info;
    info.state = node->is_alive ? NODE_READY : info.record->lost ? NODE_LOST : NODE_UNREACHABLE;
    return info;
}

NodeInfo fleet_node(const Fleet *fleet, const char *name)
{
    return describe(g_tree_lookup(fleet->nodes, name));
}

static gboolean list_node(void *name, void *node, void *infos)
{
    NodeInfo info = describe(node);
    if (info.record)
        g_array_append_val(infos, info);
    return FALSE;
}

GArray *fleet_nodes(const Fleet *fleet)
{
    GArray *infos = g_array_sized_new(FALSE, FALSE, sizeof(NodeInfo), g_tree_nnodes(fleet->nodes));
    g_tree_foreach(fleet->nodes, list_node, infos);
    return infos;
}

GPtrArray *fleet_sample_nodes(const Fleet *fleet, guint limit, NodeFilter filter, const void *arg)
{
    g_autoptr(GArray) node_infos = fleet_nodes(fleet);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    while (node_infos->len && names->len < limit) {
        guint index = g_random_int_range(0, (int)node_infos->len);
        const NodeInfo *node_info = &g_array_index(node_infos, NodeInfo, index);
        if (filter(node_info, arg))
            g_ptr_array_add(names, g_strdup(node_info->record->name));
        g_array_remove_index_fast(node_infos, index);
    }
    return names;
}

Cond *fleet_alarm(Fleet *fleet)
{
    return &fleet->alarm;
}

void fleet_catch_up(const Fleet *fleet, int64_t revision)
{
    mirror_await(&fleet->nodes_revision, revision);
}

/* ---- Runners */

static void free_runner(void *runner)
{
    arena_free(((Runner *)runner)->arena);
}

static gboolean forget_load(void *name, void *value, void *unused)
{
    Node *node = value;
    node->info.placed = (Load){ 0 };
    node->info.frozen = 0;
    node->info.digest = 0;
    g_queue_init(&node->runners);
    return FALSE;
}

static void reset_runners(void *arg, int64_t revision)
{
    Fleet *fleet = arg;
    fleet->runners_revision = revision;
    g_hash_table_remove_all(fleet->runners);
    g_hash_table_remove_all(fleet->tenants);
    g_tree_foreach(fleet->nodes, forget_load, NULL);
}

static uint64_t digest_active(const ActiveRunner *active)
{
    g_autofree char *text =
        g_strdup_printf("%s %" PRIu64 " %" PRIu64, active->id, active->epoch, active->egress_version);
    uint64_t start = 0;
    memcpy(&start, digest_of(text, strlen(text)).bytes, sizeof start);
    return start;
}

static void count_runner(const Fleet *fleet, Runner *runner, gboolean has_come)
{
    const ActiveRunner *active = &runner->active;
    if (!*active->node)
        return;
    Node *node = obtain_node(fleet, active->node);
    node->info.placed = (has_come ? load_plus : load_minus)(node->info.placed, active->load);
    Load sum = (has_come ? load_plus : load_minus)(fleet_tenant_load(fleet, active->tenant), active->load);
    g_hash_table_insert(fleet->tenants, g_strdup(active->tenant), g_memdup2(&sum, sizeof sum));
    node->info.frozen += has_come ? active->is_frozen : -active->is_frozen;
    node->info.digest ^= digest_active(active);
    runner->node = node;
    runner->on_node.data = runner;
    (has_come ? g_queue_push_tail_link : g_queue_unlink)(&node->runners, &runner->on_node);
    drop_if_empty(fleet, active->node, node);
}

static ActiveRunner copy_active(ActiveRunner active, Arena *arena)
{
    active.tenant = arena_strdup(arena, active.tenant);
    active.name = arena_strdup(arena, active.name);
    active.id = arena_strdup(arena, active.id);
    active.node = arena_strdup(arena, active.node);
    active.owner = arena_strdup(arena, active.owner);
    active.pool = arena_strdup(arena, active.pool);
    return active;
}

static void change_runner(void *arg, const EtcdPair *pair)
{
    Fleet *fleet = arg;
    fleet->runners_revision = MAX(fleet->runners_revision, pair->revision);
    const char *path = pair->key + strlen(KEYS_ACTIVE);
    Runner *old = g_hash_table_lookup(fleet->runners, path);
    if (old)
        count_runner(fleet, old, FALSE);
    g_hash_table_remove(fleet->runners, path);

    g_autoptr(Arena) scratch = arena_new();
    const Stored__Runner *record = mirror_decode(pair, &stored__runner__descriptor, scratch);
    if (!record)
        return;
    Runner runner = { .arena = arena_new() };
    runner.active =
        copy_active((ActiveRunner){ .tenant = record->tenant,
                                    .name = record->name,
                                    .id = record->id,
                                    .node = record->node,
                                    .epoch = record->epoch,
                                    .state = record->state,
                                    .revision = pair->revision,
                                    .owner = record->owner,
                                    .egress_version = record->egress_version,
                                    .is_swapping = record->swap != NULL,
                                    .is_frozen = record->frozen,
                                    .is_unplaceable = lifecycle_is_unplaceable(record) &&
                                                      !g_str_equal(record->problem_reason, REASON_WAKE_QUOTA),
                                    .pool = record->spec->pool,
                                    .load = load_of(record->spec->resources),
                                    .is_ephemeral = record->spec->ephemeral },
                    runner.arena);
    Runner *kept = arena_copy(runner.arena, &runner, sizeof runner);
    g_hash_table_insert(fleet->runners, g_strdup(path), kept);
    count_runner(fleet, kept, TRUE);
}

Fleet *fleet_follow(Etcd *etcd, const RpcTls *tls)
{
    Fleet *fleet = g_new0(Fleet, 1);
    *fleet = (Fleet){ .tls = tls,
                      .nodes = g_tree_new_full(text_compare, NULL, g_free, free_node),
                      .runners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_runner),
                      .tenants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free) };
    mirror_start(etcd, &(Mirror){ .prefix = KEYS_FLEET,
                                  .changes_only = FALSE,
                                  .reset = reset_nodes,
                                  .changed = change_node,
                                  .context = fleet });
    mirror_start(etcd, &(Mirror){ .prefix = KEYS_ACTIVE,
                                  .changes_only = FALSE,
                                  .reset = reset_runners,
                                  .changed = change_runner,
                                  .context = fleet });
    return fleet;
}

gboolean fleet_catch_up_runners(const Fleet *fleet, int64_t revision)
{
    mirror_await(&fleet->runners_revision, revision);
    return fleet->runners_revision >= revision;
}

const ActiveRunner *fleet_find_active(const Fleet *fleet, const char *tenant, const char *name)
{
    g_autofree char *path = g_strconcat(tenant, "/", name, NULL);
    const Runner *runner = g_hash_table_lookup(fleet->runners, path);
    return runner ? &runner->active : NULL;
}

Load fleet_tenant_load(const Fleet *fleet, const char *tenant)
{
    const Load *load = g_hash_table_lookup(fleet->tenants, tenant);
    return load ? *load : (Load){ 0 };
}

GArray *fleet_list_active(const Fleet *fleet, const char *node, Arena *arena)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(ActiveRunner));
    const Node *known = node ? g_tree_lookup(fleet->nodes, node) : NULL;
    g_autoptr(GList) all = node ? NULL : g_hash_table_get_values(fleet->runners);
    for (const GList *item = known ? known->runners.head : all; item; item = item->next) {
        ActiveRunner copy = copy_active(((Runner *)item->data)->active, arena);
        g_array_append_val(list, copy);
    }
    return list;
}

GArray *fleet_list_needing_reconcile(const Fleet *fleet, Arena *arena)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(ActiveRunner));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, fleet->runners);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Runner *runner = value;
        if (runner->active.state != STATE_RUNNING || runner->active.is_swapping ||
            describe(runner->node).state == NODE_LOST)
            g_array_append_vals(list, (ActiveRunner[]){ copy_active(runner->active, arena) }, 1);
    }
    return list;
}

/* ---- Calls */

static RpcChannel *channel_to(Fleet *fleet, const char *name, GError **error)
{
    Node *node = g_tree_lookup(fleet->nodes, name);
    if (describe(node).state != NODE_READY) {
        error_set(error, ERR_UNAVAILABLE, "node %s is unreachable", name);
        return NULL;
    }
    if (g_strcmp0(node->address, node->info.record->address) != 0) {
        g_autofree char *server_name = g_strconcat(name, PKI_NODE_SUFFIX, NULL);
        close_channel(node, "the node has another address now");
        node->address = g_strdup(node->info.record->address);
        node->channel = rpc_channel_new(&(RpcChannelOptions){ .service = &cluster__node__descriptor,
                                                              .endpoints = &node->address,
                                                              .endpoint_count = 1,
                                                              .tls = fleet->tls,
                                                              .server_name = server_name });
    }
    return node->channel;
}

void *fleet_call(Fleet *fleet, const char *node, const char *method, const void *request, int64_t timeout_ms,
                 Arena *arena, GError **error)
{
    RpcChannel *channel = channel_to(fleet, node, error);
    if (!channel)
        return NULL;
    void *response = rpc_call(channel, method, request, timeout_ms, arena, error);
    if (error_is(*error, ERR_UNAVAILABLE))
        fleet_disconnect(fleet, node);
    g_prefix_error(error, "node %s: ", node);
    return response;
}

RpcCall *fleet_open(Fleet *fleet, const char *node, const char *method, GError **error)
{
    RpcChannel *channel = channel_to(fleet, node, error);
    return channel ? rpc_open(channel, method, NULL, 0) : NULL;
}

void fleet_disconnect(Fleet *fleet, const char *node)
{
    const Node *known = g_tree_lookup(fleet->nodes, node);
    if (known && known->channel)
        rpc_channel_reconnect(known->channel);
}
