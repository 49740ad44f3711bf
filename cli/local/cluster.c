#include "cli/local/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/file.h>

#include "common/base/file.h"
#include "common/base/text.h"

/* This range is below the ports that the kernel gives to outgoing connections, which could otherwise take
 * the port of a member that is down. */
#define FIRST_PORT 20000
#define END_PORT 32768
#define PORT_ATTEMPTS 1000
#define REGIONS_FILE "region-names"
#define MOST_REGIONS 8
/* With "-node-64" appended, the name must still fit in a certificate. */
#define LONGEST_REGION_NAME 32

static const char *const role_names[ROLE_COUNT] = { "etcd", "scheduler", "node" };

char *cluster_path(const LocalCluster *cluster, const char *name)
{
    return arena_printf(cluster->arena, "%s/%s", cluster->folder, name);
}

char *local_region_path(const LocalRegion *region, const char *name)
{
    return arena_printf(region->cluster->arena, "%s/%s", region->folder, name);
}

static struct sockaddr_in loopback(unsigned port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr = { htonl(INADDR_LOOPBACK) } };
}

static gboolean is_free(const LocalCluster *cluster, unsigned port)
{
    errno = EADDRINUSE;
    for (size_t i = 0; i < cluster->n_members; i++)
        if (port - cluster->members[i]->ports[0] < MEMBER_PORTS)
            return FALSE;
    struct sockaddr_in address = loopback(port);
    auto_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static gboolean choose_port(const LocalCluster *cluster, unsigned *port, GError **error)
{
    for (int attempt = 0; attempt < PORT_ATTEMPTS; attempt++) {
        unsigned count = 0;
        *port = g_random_int_range(FIRST_PORT, END_PORT - MEMBER_PORTS);
        while (count < MEMBER_PORTS && is_free(cluster, *port + count))
            count++;
        if (count == MEMBER_PORTS)
            return TRUE;
    }
    return fail_errno(error, "find a free port on 127.0.0.1");
}

static LocalMember *next_member(LocalRegion *region, MemberRole role)
{
    const LocalCluster *cluster = region->cluster;
    Arena *arena = cluster->arena;
    char *name = arena_printf(arena, "%s%s%s-%zu", region->name, *region->name ? "-" : "", role_names[role],
                              region->counts[role] + 1);
    char *folder = cluster_path(cluster, name);
    LocalMember member = { .role = role,
                           .name = name,
                           .folder = folder,
                           .config_path = arena_printf(arena, "%s/config.yaml", folder),
                           .log_path = arena_printf(arena, "%s/log", folder),
                           .state_dir = arena_printf(arena, "%s/state", folder),
                           .region = region };
    return arena_copy(arena, &member, sizeof member);
}

static char *port_path(const LocalCluster *cluster, const LocalMember *member)
{
    return arena_printf(cluster->arena, "%s/port", member->folder);
}

static void register_member(LocalCluster *cluster, LocalMember *member, unsigned port)
{
    for (unsigned i = 0; i < MEMBER_PORTS; i++)
        member->ports[i] = port + i;
    message_append(cluster->arena, cluster, members, member);
    message_append(cluster->arena, member->region, members, member);
    member->region->counts[member->role]++;
}

static gboolean load_role(LocalRegion *region, MemberRole role, GError **error)
{
    LocalCluster *cluster = region->cluster;
    for (;;) {
        LocalMember *member = next_member(region, role);
        const char *path = port_path(cluster, member);
        if (!g_file_test(path, G_FILE_TEST_EXISTS))
            return TRUE;
        guint64 port = 0;
        g_autofree char *text = file_read_text(path, error);
        if (!text || !(g_ascii_string_to_unsigned(text, 10, 1, G_MAXUINT16 - MEMBER_PORTS, &port, error) ||
                       fail_in(error, "%s: ", path)))
            return FALSE;
        register_member(cluster, member, port);
    }
}

static gboolean lock_folder(LocalCluster *cluster, const char *folder, GError **error)
{
    g_autofree char *real = realpath(folder, NULL);
    int fd = real ? open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return fail_errno(error, "open the cluster's folder, %s", folder);
    cluster->folder = arena_strdup(cluster->arena, real);
    return g_utf8_validate(real, -1, NULL) || fail(error, ERR_INVALID, "the path %s is not UTF-8", real);
}

static gboolean add_region(LocalCluster *cluster, char *name, GError **error)
{
    LocalRegion region = { .cluster = cluster,
                           .name = name,
                           .folder =
                               *name ? arena_printf(cluster->arena, "%s/regions/%s", cluster->folder, name)
                                     : cluster->folder };
    message_append(cluster->arena, cluster, regions, arena_copy(cluster->arena, &region, sizeof region));
    for (MemberRole role = 0; role < ROLE_COUNT; role++)
        if (!load_role(cluster->regions[cluster->n_regions - 1], role, error))
            return FALSE;
    return TRUE;
}

static gboolean add_regions(LocalCluster *cluster, const char *list, GError **error)
{
    g_auto(GStrv) names = g_strsplit(list, ",", -1);
    if (g_strv_length(names) > MOST_REGIONS)
        return fail(error, ERR_INVALID, "--regions: there can be at most %d", MOST_REGIONS);
    for (char **name = names; *name; name++) {
        if (!name_check("region", *name, error))
            return fail_in(error, "--regions: ");
        if (strlen(*name) > LONGEST_REGION_NAME || g_strv_contains((const char **)name + 1, *name))
            return fail(error, ERR_INVALID, "--regions: %s is given twice, or is longer than %d characters",
                        *name, LONGEST_REGION_NAME);
        if (!add_region(cluster, arena_strdup(cluster->arena, *name), error))
            return FALSE;
    }
    return *names || add_region(cluster, "", error);
}

LocalCluster *cluster_open(const char *folder, const char *regions, Arena *arena, GError **error)
{
    LocalCluster *cluster = arena_alloc(arena, sizeof *cluster);
    cluster->arena = arena;
    if ((regions && !folder_make(folder, 0755, error)) || !lock_folder(cluster, folder, error))
        return NULL;
    const char *path = cluster_path(cluster, REGIONS_FILE);
    g_autofree char *kept =
        g_file_test(path, G_FILE_TEST_EXISTS) ? file_read_text(path, error) : g_strdup("");
    if (!kept || !add_regions(cluster, kept, error))
        return NULL;
    if (!regions && !cluster->n_members)
        error_set(error, ERR_NOT_FOUND, "there is no cluster in %s; pass the --dir that `local up` had",
                  folder);
    if (!regions || !*regions || g_str_equal(regions, kept))
        return *error ? NULL : cluster;
    if (cluster->n_members) {
        error_set(error, ERR_PRECONDITION,
                  "--regions: the cluster in %s has %s; use another --dir for a new one", folder,
                  *kept ? kept : "none");
        return NULL;
    }
    *cluster = (LocalCluster){ .arena = arena, .folder = cluster->folder };
    return add_regions(cluster, regions, error) && file_replace(path, regions, strlen(regions), error)
               ? cluster
               : NULL;
}

static gboolean add_member(LocalRegion *region, MemberRole role, GError **error)
{
    LocalCluster *cluster = region->cluster;
    LocalMember *member = next_member(region, role);
    unsigned port = 0;
    if (!choose_port(cluster, &port, error) || !folder_make(member->folder, 0700, error))
        return FALSE;
    const char *text = arena_printf(cluster->arena, "%u\n", port);
    if (!file_replace(port_path(cluster, member), text, strlen(text), error))
        return FALSE;
    register_member(cluster, member, port);
    return TRUE;
}

gboolean cluster_grow(LocalCluster *cluster, const size_t counts[ROLE_COUNT], GError **error)
{
    for (size_t i = 0; i < cluster->n_regions; i++)
        for (MemberRole role = 0; role < ROLE_COUNT; role++)
            while (cluster->regions[i]->counts[role] < counts[role])
                if (!add_member(cluster->regions[i], role, error))
                    return FALSE;
    return TRUE;
}

LocalMember *cluster_find(const LocalCluster *cluster, const char *name, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < cluster->n_members; i++) {
        if (g_str_equal(cluster->members[i]->name, name))
            return cluster->members[i];
        g_string_append_printf(names, "%s%s", i ? ", " : "", cluster->members[i]->name);
    }
    error_set(error, ERR_NOT_FOUND, "the cluster has no \"%s\"; it has %s", name, names->str);
    return NULL;
}
