#include "scheduler/state/fleet.h"

#include "common/base/log.h"
#include "common/crypto/pki.h"
#include "scheduler/etcd/mirror.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

typedef struct {
    Arena *arena;
    const Stored__Node *record;
    int64_t revision;
} Node;

typedef struct {
    Arena *arena;
    Active active;
} Runner;

typedef struct {
    char *address;
    RpcChannel *channel;
} Link;

/* Runners are by TENANT/NAME, and all else by the node's name. */
struct Fleet {
    const RpcTls *tls;
    GHashTable *nodes, *alive, *runners, *counts, *links;
};

/* For a Node or a Runner, which lives in the arena that it starts with. */
static void free_item(void *item)
{
    arena_free(*(Arena **)item);
}

static void free_link(void *arg)
{
    g_autofree Link *link = arg;
    rpc_channel_free(link->channel);
    g_free(link->address);
}

static void *decode(const EtcdPair *pair, const MessageType *type, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    void *record = pair->value.len ? etcd_decode(pair, type, arena, &error) : NULL;
    if (error)
        log_error("%s", error->message);
    return record;
}

static void reset_nodes(void *arg, int64_t revision)
{
    const Fleet *fleet = arg;
    g_hash_table_remove_all(fleet->nodes);
    g_hash_table_remove_all(fleet->alive);
}

static void change_node(void *arg, const EtcdPair *pair)
{
    const Fleet *fleet = arg;
    const char *name = strrchr(pair->key, '/') + 1;
    if (g_str_has_prefix(pair->key, KEYS_ALIVE)) {
        if (pair->value.len)
            g_hash_table_add(fleet->alive, g_strdup(name));
        else
            g_hash_table_remove(fleet->alive, name);
        return;
    }
    g_autoptr(Arena) arena = arena_new();
    Node node = { arena, decode(pair, &stored__node__descriptor, arena), pair->revision };
    g_hash_table_remove(fleet->nodes, name);
    if (node.record)
        g_hash_table_insert(fleet->nodes, g_strdup(name),
                            arena_copy(g_steal_pointer(&arena), &node, sizeof node));
}

static void reset_runners(void *arg, int64_t revision)
{
    const Fleet *fleet = arg;
    g_hash_table_remove_all(fleet->runners);
    g_hash_table_remove_all(fleet->counts);
}

static int count_on(const Fleet *fleet, const char *node)
{
    const int *count = g_hash_table_lookup(fleet->counts, node);
    return count ? *count : 0;
}

static void add_to_count(const Fleet *fleet, const char *node, int change)
{
    int count = count_on(fleet, node) + change;
    g_hash_table_insert(fleet->counts, g_strdup(node), g_memdup2(&count, sizeof count));
}

static Active copy_active(Active active, Arena *arena)
{
    active.tenant = arena_strdup(arena, active.tenant);
    active.name = arena_strdup(arena, active.name);
    active.id = arena_strdup(arena, active.id);
    active.node = arena_strdup(arena, active.node);
    active.owner = arena_strdup(arena, active.owner);
    return active;
}

static void change_runner(void *arg, const EtcdPair *pair)
{
    const Fleet *fleet = arg;
    const char *path = pair->key + strlen(KEYS_ACTIVE);
    const Runner *old = g_hash_table_lookup(fleet->runners, path);
    if (old)
        add_to_count(fleet, old->active.node, -1);
    g_hash_table_remove(fleet->runners, path);

    g_autoptr(Arena) scratch = arena_new();
    const Stored__Runner *record = decode(pair, &stored__runner__descriptor, scratch);
    if (!record)
        return;
    Runner runner = { arena_new() };
    runner.active = copy_active((Active){ record->tenant, record->name, record->id, record->node,
                                          record->epoch, record->state, pair->revision, record->owner,
                                          record->egress_version, record->swap != NULL },
                                runner.arena);
    g_hash_table_insert(fleet->runners, g_strdup(path), arena_copy(runner.arena, &runner, sizeof runner));
    add_to_count(fleet, record->node, 1);
}

static GHashTable *table_new(GDestroyNotify free_value)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_value);
}

Fleet *fleet_follow(Etcd *etcd, const RpcTls *tls)
{
    Fleet *fleet = g_new0(Fleet, 1);
    *fleet = (Fleet){ tls,
                      table_new(free_item),
                      table_new(NULL),
                      table_new(free_item),
                      table_new(g_free),
                      table_new(free_link) };
    mirror_start(etcd, &(Mirror){ KEYS_FLEET, FALSE, reset_nodes, change_node, fleet });
    mirror_start(etcd, &(Mirror){ KEYS_ACTIVE, FALSE, reset_runners, change_runner, fleet });
    return fleet;
}

Member fleet_member(const Fleet *fleet, const char *name)
{
    const Node *node = g_hash_table_lookup(fleet->nodes, name);
    if (!node)
        return (Member){ .state = NODE_UNREACHABLE };
    Api__NodeState silent = node->record->lost ? NODE_LOST : NODE_UNREACHABLE;
    return (Member){ node->record, node->revision,
                     g_hash_table_contains(fleet->alive, name) ? NODE_READY : silent, count_on(fleet, name) };
}

static int compare_members(const void *a, const void *b)
{
    return strcmp(((const Member *)a)->record->name, ((const Member *)b)->record->name);
}

GArray *fleet_members(const Fleet *fleet)
{
    GArray *members = g_array_new(FALSE, FALSE, sizeof(Member));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, fleet->nodes);
    for (void *name; g_hash_table_iter_next(&iterator, &name, NULL);) {
        Member member = fleet_member(fleet, name);
        g_array_append_val(members, member);
    }
    g_array_sort(members, compare_members);
    return members;
}

const Active *fleet_find_active(const Fleet *fleet, const char *tenant, const char *name)
{
    g_autofree char *path = g_strconcat(tenant, "/", name, NULL);
    const Runner *runner = g_hash_table_lookup(fleet->runners, path);
    return runner ? &runner->active : NULL;
}

GArray *fleet_list_active(const Fleet *fleet, const char *node, Arena *arena)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(Active));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, fleet->runners);
    for (void *item; g_hash_table_iter_next(&iterator, NULL, &item);) {
        const Runner *runner = item;
        if (!node || g_str_equal(runner->active.node, node)) {
            Active copy = copy_active(runner->active, arena);
            g_array_append_val(list, copy);
        }
    }
    return list;
}

static RpcChannel *channel_to(Fleet *fleet, const char *name, GError **error)
{
    Member member = fleet_member(fleet, name);
    if (member.state != NODE_READY) {
        error_set(error, ERR_UNAVAILABLE, "node %s is unreachable", name);
        return NULL;
    }
    Link *link = g_hash_table_lookup(fleet->links, name);
    if (!link || !g_str_equal(link->address, member.record->address)) {
        g_autofree char *server_name = g_strconcat(name, PKI_NODE_SUFFIX, NULL);
        link = g_new0(Link, 1);
        link->address = g_strdup(member.record->address);
        link->channel = rpc_channel_new(
            &(RpcChannelOptions){ &cluster__node__descriptor, &link->address, 1, fleet->tls, server_name });
        g_hash_table_insert(fleet->links, g_strdup(name), link);
    }
    return link->channel;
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
    g_hash_table_remove(fleet->links, node);
}
