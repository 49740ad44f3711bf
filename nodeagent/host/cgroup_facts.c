/* What a sandbox's cgroup tells of it. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/file.h"
#include "nodeagent/host/cgroup.h"

#define NOTE_ATTRIBUTE "trusted.torpor"
#define LIMIT_PROCS_BYTES ((size_t)16 << 20)

/* The folder of a process never passes to another that gets its number, so what is checked is what is opened.
 */
static int open_if_member(const char *pid, const char *id, const char *name)
{
    g_autofree char *path = g_strconcat("/proc/", pid, NULL), *file = g_strconcat("ns/", name, NULL);
    g_autofree char *ending = g_strconcat("/", id, "\n", NULL);
    auto_fd process = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_fd list = process >= 0 ? openat(process, "cgroup", O_RDONLY | O_CLOEXEC) : -1;
    g_autoptr(GBytes) memberships = list >= 0 ? fd_read_to_end(list, path, LIMIT_PROCS_BYTES, NULL) : NULL;
    return memberships && strstr(g_bytes_get_data(memberships, NULL), ending)
               ? openat(process, file, O_RDONLY | O_CLOEXEC)
               : -1;
}

int cgroup_open_namespace(const Cgroups *cgroups, const char *id, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(cgroups->unified, id, "cgroup.procs", NULL);
    g_autoptr(GBytes) text = file_read(path, LIMIT_PROCS_BYTES, error);
    if (!text)
        return -1;
    g_auto(GStrv) pids = g_strsplit(g_bytes_get_data(text, NULL), "\n", -1);
    for (char **pid = pids; *pid && **pid; pid++) {
        int namespace = open_if_member(*pid, id, name);
        if (namespace >= 0)
            return namespace;
    }
    error_set(error, ERR_ABORTED, "the sandbox has ended");
    return -1;
}

uint64_t cgroup_number(const Cgroups *cgroups, const char *id)
{
    g_autofree char *path = g_build_filename(cgroups->unified, id, NULL);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* From lines of a key and a number. Zero if there is none. */
static uint64_t find_number(const char *text, const char *key)
{
    g_autofree char *lines = g_strconcat("\n", text, NULL), *start = g_strconcat("\n", key, " ", NULL);
    const char *line = strstr(lines, start);
    return line ? g_ascii_strtoull(line + strlen(start), NULL, 10) : 0;
}

/* The unified hierarchy counts this even without the controller. */
uint64_t cgroup_cpu_us(const Cgroups *cgroups, const char *id)
{
    g_autofree char *path = g_build_filename(cgroups->unified, id, "cpu.stat", NULL),
                    *text = file_read_text(path, NULL);
    return find_number(text, "usage_usec");
}

/* Each is asked by itself: the sum that their parent shows can be seconds old. */
uint64_t cgroups_unwritten_bytes(const Cgroups *cgroups)
{
    gboolean is_v1 = *cgroups->memory != '\0';
    const char *root = is_v1 ? cgroups->memory : cgroups->unified;
    g_auto(GStrv) names = folder_list(root, NULL);
    uint64_t bytes = 0;
    for (char **name = names; name && *name; name++) {
        g_autofree char *path = g_build_filename(root, *name, "memory.stat", NULL),
                        *text = file_read_text(path, NULL);
        bytes += find_number(text, is_v1 ? "dirty" : "file_dirty") +
                 find_number(text, is_v1 ? "writeback" : "file_writeback");
    }
    return bytes;
}

void cgroup_write_note(const Cgroups *cgroups, const char *id, const void *data, size_t size)
{
    g_autofree char *path = g_build_filename(cgroups->unified, id, NULL);
    setxattr(path, NOTE_ATTRIBUTE, data, size, 0);
}

void cgroup_read_note(const Cgroups *cgroups, const char *id, void *data, size_t size)
{
    g_autofree char *path = g_build_filename(cgroups->unified, id, NULL);
    getxattr(path, NOTE_ATTRIBUTE, data, size);
}
