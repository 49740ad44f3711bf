/* Looks into a sandbox from the host: its processes, its namespaces and its statistics. */
#include <fcntl.h>
#include <sched.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/file.h"
#include "nodeagent/sandbox/sandbox_internal.h"

#define NOTE_ATTRIBUTE "trusted.torpor"
#define LIMIT_PROCS_BYTES ((size_t)16 << 20)

GArray *cgroup_list_processes(const Sandbox *sandbox, GError **error)
{
    g_autofree char *path =
        g_build_filename(sandbox->host->cgroups->unified, sandbox->cgroup, "cgroup.procs", NULL);
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) text = file_read(path, LIMIT_PROCS_BYTES, &cause);
    if (!text && !error_is(cause, ERR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_auto(GStrv) lines = g_strsplit(text ? g_bytes_get_data(text, NULL) : "", "\n", -1);
    for (char **line = lines; *line && **line; line++)
        g_array_append_val(pids, (pid_t){ (pid_t)g_ascii_strtoll(*line, NULL, 10) });
    return pids;
}

/* The folder of a process never passes to another that gets its number, so what is checked is what is opened.
 */
static int open_if_member(pid_t pid, const char *id)
{
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);
    g_autofree char *ending = g_strconcat("/", id, "\n", NULL);
    auto_fd process = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_fd list = process >= 0 ? openat(process, "cgroup", O_RDONLY | O_CLOEXEC) : -1;
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) memberships =
        list >= 0 ? fd_read_to_end(list, path, LIMIT_PROCS_BYTES, &ignored) : NULL;
    return memberships && strstr(g_bytes_get_data(memberships, NULL), ending) ? g_steal_fd(&process) : -1;
}

void cgroup_signal_member(const Sandbox *sandbox, pid_t pid, int signal)
{
    auto_fd process = open_if_member(pid, sandbox->cgroup);
    if (process >= 0)
        pidfd_send_signal(process, signal, NULL, 0);
}

int cgroup_open_namespace(const Sandbox *sandbox, const char *name, GError **error)
{
    g_autoptr(GArray) pids = cgroup_list_processes(sandbox, error);
    if (!pids)
        return -1;
    g_autofree char *file = g_strconcat("ns/", name, NULL);
    for (guint i = 0; i < pids->len; i++) {
        auto_fd process = open_if_member(g_array_index(pids, pid_t, i), sandbox->cgroup);
        int namespace = process >= 0 ? openat(process, file, O_RDONLY | O_CLOEXEC) : -1;
        if (namespace >= 0)
            return namespace;
    }
    error_set(error, ERR_ABORTED, "the sandbox has ended");
    return -1;
}

typedef struct {
    const Sandbox *sandbox;
    BlockingFunc func;
    void *arg;
} NetworkJob;

static gboolean run_in_network(void *arg, GError **error)
{
    const NetworkJob *job = arg;
    auto_fd home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    auto_fd inside = cgroup_open_namespace(job->sandbox, "net", error);
    struct stat of_home, of_inside;
    if (inside < 0)
        return FALSE;
    if (fstat(home, &of_home) < 0 || fstat(inside, &of_inside) < 0)
        return fail_errno(error, "look at the network namespaces");
    if (of_home.st_ino == of_inside.st_ino)
        return fail(error, ERR_ABORTED, "the sandbox has no network namespace yet");
    if (setns(inside, CLONE_NEWNET) < 0)
        return fail_errno(error, "enter the sandbox's network namespace");
    gboolean ok = job->func(job->arg, error);
    if (setns(home, CLONE_NEWNET) < 0)
        g_error("cannot leave a sandbox's network namespace: %s", g_strerror(errno));
    return ok;
}

gboolean sandbox_run_in_network(const Sandbox *sandbox, BlockingFunc func, void *arg, GError **error)
{
    return loop_offload(run_in_network, &(NetworkJob){ .sandbox = sandbox, .func = func, .arg = arg }, error);
}

uint64_t sandbox_kernel_id(const Sandbox *sandbox)
{
    g_autofree char *path = g_build_filename(sandbox->host->cgroups->unified, sandbox->cgroup, NULL);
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

/* With no key, the file has just the number. */
static uint64_t read_number(const char *root, const char *id, const char *file, const char *key)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *path = g_build_filename(root, id, file, NULL), *text = file_read_text(path, &ignored);
    return key ? find_number(text, key) : text ? g_ascii_strtoull(text, NULL, 10) : 0;
}

/* The unified hierarchy counts this even without the controller. */
uint64_t sandbox_cpu_us(const Sandbox *sandbox)
{
    return read_number(sandbox->host->cgroups->unified, sandbox->cgroup, "cpu.stat", "usage_usec");
}

uint64_t sandbox_out_of_memory_kills(const Sandbox *sandbox)
{
    const Cgroups *cgroups = sandbox->host->cgroups;
    return *cgroups->memory ? read_number(cgroups->memory, sandbox->cgroup, "memory.oom_control", "oom_kill")
                            : read_number(cgroups->unified, sandbox->cgroup, "memory.events", "oom_kill");
}

uint64_t sandbox_memory_bytes(const Sandbox *sandbox)
{
    const Cgroups *cgroups = sandbox->host->cgroups;
    gboolean is_v1 = *cgroups->memory != '\0';
    const char *root = is_v1 ? cgroups->memory : cgroups->unified;
    uint64_t all =
        read_number(root, sandbox->cgroup, is_v1 ? "memory.usage_in_bytes" : "memory.current", NULL);
    uint64_t spare = read_number(root, sandbox->cgroup, "memory.stat", "inactive_file");
    return all - MIN(all, spare);
}

uint32_t sandbox_pids(const Sandbox *sandbox)
{
    const Cgroups *cgroups = sandbox->host->cgroups;
    return read_number(*cgroups->pids ? cgroups->pids : cgroups->unified, sandbox->cgroup, "pids.current",
                       NULL);
}

static uint64_t unwritten_bytes(const Cgroups *cgroups, const char *id)
{
    gboolean is_v1 = *cgroups->memory != '\0';
    g_autoptr(GError) ignored = NULL;
    g_autofree char *path =
                        g_build_filename(is_v1 ? cgroups->memory : cgroups->unified, id, "memory.stat", NULL),
                    *text = file_read_text(path, &ignored);
    return find_number(text, is_v1 ? "dirty" : "file_dirty") +
           find_number(text, is_v1 ? "writeback" : "file_writeback");
}

uint64_t sandbox_unwritten_bytes(const Sandbox *sandbox)
{
    return unwritten_bytes(sandbox->host->cgroups, sandbox->cgroup);
}

/* Each cgroup is read by itself, because the sum that their parent shows can be seconds old. */
uint64_t host_unwritten_bytes(const Host *host)
{
    const Cgroups *cgroups = host->cgroups;
    g_autoptr(GError) ignored = NULL;
    g_auto(GStrv) names = folder_list(*cgroups->memory ? cgroups->memory : cgroups->unified, &ignored);
    uint64_t bytes = 0;
    for (char **name = names; name && *name; name++)
        bytes += unwritten_bytes(cgroups, *name);
    return bytes;
}

void sandbox_write_note(const Sandbox *sandbox, const void *data, size_t size)
{
    g_autofree char *path = g_build_filename(sandbox->host->cgroups->unified, sandbox->cgroup, NULL);
    setxattr(path, NOTE_ATTRIBUTE, data, size, 0);
}

void sandbox_read_note(const Sandbox *sandbox, void *data, size_t size)
{
    g_autofree char *path = g_build_filename(sandbox->host->cgroups->unified, sandbox->cgroup, NULL);
    getxattr(path, NOTE_ATTRIBUTE, data, size);
}
