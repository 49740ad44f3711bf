#include "cli/local/commands.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/local/configure.h"
#include "cli/local/process.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/policy/rule.h"
#include "proto/limits.h"

#define READY_TIMEOUT_MS 60000
#define NODE_LEASE_MS 5000
#define DIR_OPTION                                                                                           \
    {                                                                                                        \
        "dir", "DIR", "The cluster's folder; by default " LOCAL_DEFAULT_DIR                                  \
    }

static const struct {
    const char *option;
    uint64_t usual, most;
} sizes[ROLE_COUNT] = { { "etcd", 1, 7 }, { "schedulers", 1, 16 }, { "nodes", 2, 64 } };

/* `regions` is as for cluster_open(). */
static LocalCluster *open_cluster(Cli *cli, const char *regions, GError **error)
{
    const char *folder = *cli_option(cli, "dir") ? cli_option(cli, "dir") : LOCAL_DEFAULT_DIR;
    if (geteuid() != 0) {
        error_set(error, ERR_DENIED, "`torpor %s` needs root: run it with sudo", cli->command->name);
        return NULL;
    }
    umask(022);
    LocalCluster *cluster = cluster_open(folder, regions, cli->arena, error);
    return cluster && cluster_load_store_variables(cluster, error) ? cluster : NULL;
}

static LocalMember *open_member(Cli *cli, GError **error)
{
    const LocalCluster *cluster = open_cluster(cli, NULL, error);
    return cluster ? cluster_find(cluster, cli->operands[0], error) : NULL;
}

static gboolean show(const Cli *cli, LocalMember *const *members, size_t count)
{
    g_autoptr(Table) table = table_new(cli, "name state pid address log");
    for (size_t i = 0; i < count; i++) {
        pid_t pid = member_pid(members[i]);
        json_t *metrics = members[i]->role == ROLE_ETCD
                              ? NULL
                              : json_sprintf("http://127.0.0.1:%u/metrics", members[i]->ports[2]);
        table_add(table, json_pack("{ss ss so* so so* ss}", "name", members[i]->name, "state",
                                   pid ? "running" : "stopped", "pid", pid ? json_integer(pid) : NULL,
                                   "address", json_sprintf("127.0.0.1:%u", members[i]->ports[0]), "metrics",
                                   metrics, "log", members[i]->log_path));
    }
    return table_print(table);
}

/* Fails with ERR_UNAVAILABLE if the schedulers do not count the node as ready yet. */
static gboolean check_node_is_ready(const Cli *cli, const LocalMember *node, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Api__ListNodesRequest request = API__LIST_NODES_REQUEST__INIT;
    const Api__ListNodesResponse *list = rpc_call(cli->channel, "ListNodes", &request, 1000, arena, error);
    if (!list)
        return FALSE;
    for (size_t i = 0; i < list->n_nodes; i++)
        if (g_str_equal(list->nodes[i]->name, node->name) &&
            list->nodes[i]->state == API__NODE_STATE__NODE_STATE_READY)
            return TRUE;
    return fail(error, ERR_UNAVAILABLE, "%s is not ready", node->name);
}

static gboolean await_joined(Cli *cli, const LocalMember *node, GError **error)
{
    g_free(cli->config_path);
    cli->config_path = g_strdup(local_region_path(node->region, CLIENT_CONFIG_FILE));
    g_clear_pointer(&cli->channel, rpc_channel_free);
    for (int64_t deadline = deadline_in(READY_TIMEOUT_MS), pause_ms = FIRST_POLL_MS;
         client_connect(cli, error) && member_await_start(node, error);
         coro_back_off(&pause_ms, LONGEST_POLL_MS)) {
        if (check_node_is_ready(cli, node, error))
            return TRUE;
        if (!error_is_transient(*error))
            return FALSE;
        g_clear_error(error);
        if (deadline_passed(deadline))
            return fail(error, ERR_TIMEOUT, "%s has not joined; see %s", node->name, node->log_path);
    }
    return FALSE;
}

/* Stops every member even if some fail to stop, and returns the first error. */
static gboolean stop_all(LocalMember *const *members, size_t count, GError **error)
{
    for (size_t i = count; i--;) {
        g_autoptr(GError) cause = NULL;
        /* etcd gets SIGKILL, because on SIGTERM it would spend time handing leadership to members that are
         * about to stop too. */
        if (member_stop(members[i], members[i]->role == ROLE_ETCD ? SIGKILL : SIGTERM, &cause) &&
            members[i]->role == ROLE_NODE)
            member_release(members[i], &cause);
        if (cause && !*error)
            g_propagate_error(error, g_steal_pointer(&cause));
    }
    return !*error;
}

static gboolean start_role(Cli *cli, const LocalCluster *cluster, MemberRole role, GError **error)
{
    for (size_t i = 0; i < cluster->n_members; i++) {
        const LocalMember *member = cluster->members[i];
        if (member->role == role && !member_pid(member) && !member_start(member, error))
            return FALSE;
    }
    for (size_t i = 0; i < cluster->n_members; i++) {
        const LocalMember *member = cluster->members[i];
        if (member->role == role &&
            !(role == ROLE_NODE ? await_joined(cli, member, error) : member_await_start(member, error)))
            return FALSE;
    }
    return TRUE;
}

/* If the cluster was down and fails to come up, the members that did start are stopped again. */
static gboolean start_all(Cli *cli, const LocalCluster *cluster, GError **error)
{
    gboolean was_down = TRUE;
    for (size_t i = 0; i < cluster->n_members; i++)
        was_down &= !member_pid(cluster->members[i]);
    for (MemberRole role = 0; role < ROLE_COUNT; role++) {
        g_autoptr(GError) ignored = NULL;
        if (start_role(cli, cluster, role, error))
            continue;
        if (was_down)
            stop_all(cluster->members, cluster->n_members, &ignored);
        return FALSE;
    }
    return TRUE;
}

/* Every member's config names the etcd members or the schedulers, so only nodes can be added. */
static gboolean choose_count(const Cli *cli, const LocalCluster *cluster, MemberRole role, size_t *count,
                             GError **error)
{
    const size_t *counts = cluster->regions[0]->counts;
    size_t present = counts[role];
    uint64_t wanted = present ? present : sizes[role].usual;
    if (!cli_number(cli, sizes[role].option, 1, sizes[role].most, &wanted, error))
        return FALSE;
    *count = wanted;
    return wanted == present || (wanted > present && (role == ROLE_NODE || !counts[role + 1])) ||
           fail(error, ERR_PRECONDITION,
                "--%s: the cluster in %s has %zu, and can only gain nodes; use another --dir for a new one",
                sizes[role].option, cluster->folder, present);
}

static gboolean read_egress(const Cli *cli, Settings *settings, GError **error)
{
    for (char *const *text = cli_options(cli, "allow-private"); *text; text++) {
        Range range;
        if (!range_parse(*text, &range, error))
            return fail_in(error, "--allow-private: ");
        settings->egress =
            settings->egress ? settings->egress : message_new(cli->arena, &config__egress__descriptor);
        message_append(cli->arena, settings->egress, allow_private, *text);
    }
    return TRUE;
}

static gboolean up(Cli *cli, GError **error)
{
    Settings settings = { .store = cli_option(cli, "store"), .node_lease_ms = NODE_LEASE_MS };
    size_t counts[ROLE_COUNT];
    if (!cli_duration(cli, "node-lease", &settings.node_lease_ms, error) ||
        !cli_positive_duration(cli, "grace", &settings.grace_ms, error) ||
        !read_egress(cli, &settings, error))
        return FALSE;
    if (!node_lease_is_valid(settings.node_lease_ms))
        return fail(error, ERR_INVALID, "--node-lease must be " NODE_LEASE_RULE);
    LocalCluster *cluster = open_cluster(cli, cli_option(cli, "regions"), error);
    for (MemberRole role = 0; cluster && role < ROLE_COUNT; role++)
        if (!choose_count(cli, cluster, role, &counts[role], error))
            return FALSE;
    progress_begin("Starting the cluster");
    if (!cluster || !cluster_grow(cluster, counts, error) || !cluster_configure(cluster, settings, error) ||
        !start_all(cli, cluster, error))
        return FALSE;
    show(cli, cluster->members, cluster->n_members);
    if (!cli->json && !g_str_equal(cluster->folder, LOCAL_DEFAULT_DIR)) {
        g_autofree char *quoted = g_shell_quote(cluster_path(cluster, CLIENT_CONFIG_FILE));
        output_result(cli, NULL, arena_printf(cli->arena, "\nTo use it: export TORPOR_CONFIG=%s", quoted));
    }
    return TRUE;
}

static gboolean ps(Cli *cli, GError **error)
{
    const LocalCluster *cluster = open_cluster(cli, NULL, error);
    return cluster && show(cli, cluster->members, cluster->n_members);
}

static gboolean down(Cli *cli, GError **error)
{
    const LocalCluster *cluster = open_cluster(cli, NULL, error);
    progress_begin("Stopping the cluster");
    return cluster && stop_all(cluster->members, cluster->n_members, error);
}

static gboolean kill_member(Cli *cli, GError **error)
{
    LocalMember *member = open_member(cli, error);
    return member && member_stop(member, SIGKILL, error) && show(cli, &member, 1);
}

static gboolean control_plane_is_up(const LocalRegion *region)
{
    size_t running[ROLE_COUNT] = { 0 };
    for (size_t i = 0; i < region->n_members; i++)
        running[region->members[i]->role] += member_pid(region->members[i]) != 0;
    return running[ROLE_SCHEDULER] && 2 * running[ROLE_ETCD] > region->counts[ROLE_ETCD];
}

static gboolean start(Cli *cli, GError **error)
{
    const LocalCluster *cluster = open_cluster(cli, NULL, error);
    LocalMember *member = cluster ? cluster_find(cluster, cli->operands[0], error) : NULL;
    if (!member || (!member_pid(member) && !member_start(member, error)))
        return FALSE;
    progress_begin("Starting %s", member->name);
    /* A scheduler does not listen without etcd, and a node does not join without both. In those cases the
     * command does not wait. */
    gboolean ok = TRUE;
    if (member->role == ROLE_NODE && control_plane_is_up(member->region))
        ok = await_joined(cli, member, error);
    else if (member->role != ROLE_SCHEDULER || control_plane_is_up(member->region))
        ok = member_await_start(member, error);
    return ok && show(cli, &member, 1);
}

static gboolean destroy(Cli *cli, GError **error)
{
    LocalMember *member = open_member(cli, error);
    if (member && member->role != ROLE_NODE)
        return fail(error, ERR_INVALID, "only a node can be destroyed; for %s, use `local kill`",
                    member->name);
    return member && member_stop(member, SIGKILL, error) && member_release(member, error) &&
           tree_remove(member->state_dir, error) && show(cli, &member, 1);
}

const Command local_commands[] = {
    { .name = "local up",
      .operands = "",
      .summary = "Start a cluster on this machine, or start it again with its data",
      .run = up,
      .options = OPTIONS(
          DIR_OPTION, { "nodes", "N", "Node agents; 2 by default" },
          { "schedulers", "N", "Schedulers; 1 by default" }, { "etcd", "N", "etcd members; 1 by default" },
          { "regions", "A,B", "For a new cluster: regions, each with that many of each" },
          { "store", "URL", "s3://BUCKET/PREFIX, or a folder; by default DIR/store" },
          { "allow-private", "CIDR", "Let rules reach this private range; may be repeated" },
          { "node-lease", "DURATION", "For a new cluster: a node that is silent for this long is lost; 5s" },
          { "grace", "DURATION", "For new nodes: the time to answer a suspend or a cancel; 10s" }) },
    { .name = "local ps",
      .operands = "",
      .summary = "List its processes",
      .run = ps,
      .options = OPTIONS(DIR_OPTION) },
    { .name = "local down",
      .operands = "",
      .summary = "Stop it with its sandboxes, and keep its data",
      .run = down,
      .options = OPTIONS(DIR_OPTION) },
    { .name = "local kill",
      .operands = "PROCESS",
      .least = 1,
      .most = 1,
      .summary = "Send SIGKILL to one process, such as node-1, scheduler-1 or etcd-1",
      .run = kill_member,
      .options = OPTIONS(DIR_OPTION) },
    { .name = "local start",
      .operands = "PROCESS",
      .least = 1,
      .most = 1,
      .summary = "Start one process again",
      .run = start,
      .options = OPTIONS(DIR_OPTION) },
    { .name = "local destroy",
      .operands = "NODE",
      .least = 1,
      .most = 1,
      .summary = "Lose a machine: its agent, sandboxes and disks",
      .run = destroy,
      .options = OPTIONS(DIR_OPTION) },
    { NULL },
};
