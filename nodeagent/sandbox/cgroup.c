/* Makes, limits, freezes, kills and removes the cgroups of sandboxes. */
#include "nodeagent/sandbox/sandbox_internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/record_file.h"
#include "common/crypto/crypto.h"
#include "common/loop/coro.h"
#include "nodeagent/wire/shares.h"

#define HIERARCHIES 4
#define CPU_PERIOD_US 100000
#define EVENT_TIMEOUT_MS 30000

/* The root in each hierarchy, the unified one first. An empty path means that the hierarchy is not in use. */
#define ROOTS(cgroups)                                                                                       \
    {                                                                                                        \
        (cgroups)->unified, (cgroups)->cpu, (cgroups)->memory, (cgroups)->pids                               \
    }

/* Writes a value to a file of a cgroup. A failure also leaves errno set. */
G_GNUC_PRINTF(5, 6)
static gboolean set(const char *root, const char *id, const char *file, GError **error, const char *format,
                    ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *value = g_strdup_vprintf(format, args), *path = g_build_filename(root, id, file, NULL);
    va_end(args);
    auto_fd fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0 && fd_write_all(fd, value, strlen(value)))
        return TRUE;
    int cause = errno;
    error_set_errno(error, "write %s to %s", value, path);
    errno = cause;
    return FALSE;
}

static gboolean forgive(int cause, GError **error)
{
    if (errno != cause)
        return FALSE;
    g_clear_error(error);
    return TRUE;
}

static gboolean remove_cgroup(const Cgroups *cgroups, const char *id, GError **error)
{
    const char *roots[] = ROOTS(cgroups);
    g_autofree char *services = g_build_filename(cgroups->unified, id, CGROUP_OF_SERVICES, NULL);
    rmdir(services); /* If it stays, so does its parent. */
    for (int i = HIERARCHIES - 1; i >= 0; i--) {
        g_autofree char *path = g_build_filename(roots[i], id, NULL);
        if (*roots[i] && rmdir(path) < 0 && errno != ENOENT)
            return fail_errno(error, "remove the cgroup %s", path);
    }
    return TRUE;
}

static gboolean lists(const char *list, const char *word)
{
    g_auto(GStrv) words = g_strsplit(list, ",", -1);
    return word ? g_strv_contains((const char *const *)words, word) : !*list;
}

static char *own_path(const char *controller)
{
    if (g_getenv(CGROUP_VARIABLE))
        return g_strdup(g_getenv(CGROUP_VARIABLE));
    g_autoptr(GError) ignored = NULL;
    g_autofree char *text = file_read_text("/proc/self/cgroup", &ignored);
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) == 3 && lists(fields[1], controller))
            return g_strdup(fields[2]);
    }
    return NULL;
}

/* The delegated cgroup in the v1 hierarchy of a controller, or for NULL in the unified one. Or empty. */
static char *own_folder(const char *controller, Arena *arena)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *path = own_path(controller), *text = file_read_text("/proc/self/mountinfo", &ignored);
    g_auto(GStrv) lines = g_strsplit(path && text ? text : "", "\n", -1);
    for (char **line = lines; path && *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", -1);
        guint count = g_strv_length(fields);
        if (count < 10 || !g_str_equal(fields[count - 3], controller ? "cgroup" : "cgroup2") ||
            (controller && !lists(fields[count - 1], controller)) || !g_str_has_prefix(path, fields[3]))
            continue;
        g_autofree char *folder = g_build_filename(fields[4], path + strlen(fields[3]), NULL);
        return arena_strdup(arena, folder);
    }
    return "";
}

/* A cgroup that was named has a process that keeps it in being. Any other must be the agent's alone. */
static gboolean move_to_leaf(const char *own, const char *leaf, GError **error)
{
    g_autofree char *list = g_build_filename(own, "cgroup.procs", NULL);
    g_autofree char *text = g_getenv(CGROUP_VARIABLE) ? file_read_text(list, error) : g_strdup("0");
    if (!text || !folder_make(leaf, 0755, error))
        return FALSE;
    g_auto(GStrv) pids = g_strsplit(text, "\n", -1);
    for (char **pid = pids; *pid; pid++)
        if (!set(leaf, "", "cgroup.procs", error, "%s", *pid))
            return FALSE;
    return TRUE;
}

/* A cgroup hands controllers down only if it has no process itself. An agent also joins the leaf of the one
 * before it, or systemd would remove that one's scope, and the roots with it, once it is empty. */
static gboolean enable_controllers(const Cgroups *cgroups, GError **error)
{
    g_autofree char *wanted = g_strconcat(*cgroups->cpu ? "" : "+cpu ", *cgroups->memory ? "" : "+memory ",
                                          *cgroups->pids ? "" : "+pids", NULL);
    g_autofree char *own = g_path_get_dirname(cgroups->unified),
                    *leaf = g_build_filename(own, g_getenv(CGROUP_VARIABLE) ? "holder" : "agent", NULL);
    if (!*wanted)
        return TRUE;
    g_autoptr(GError) ignored = NULL;
    if ((g_file_test(leaf, G_FILE_TEST_IS_DIR) ||
         !set(own, "", "cgroup.subtree_control", &ignored, "%s", wanted)) &&
        !(move_to_leaf(own, leaf, error) && set(own, "", "cgroup.subtree_control", error, "%s", wanted))) {
        g_clear_error(&ignored);
        remove_cgroup(cgroups, "", &ignored);
        return fail_in(error, "the agent needs a cgroup to itself, such as torpor-node.service gives it: ");
    }
    return set(cgroups->unified, "", "cgroup.subtree_control", error, "%s", wanted);
}

static uint64_t read_kernel_limit(const char *path)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *text = file_read_text(path, &ignored);
    return text ? g_ascii_strtoull(text, NULL, 10) : UINT64_MAX;
}

/* Each process or thread of a sandbox also takes one of the host's. */
static uint64_t count_host_processes(void)
{
    uint64_t ids = read_kernel_limit("/proc/sys/kernel/pid_max"),
             threads = read_kernel_limit("/proc/sys/kernel/threads-max");
    return MIN(ids, threads);
}

static gboolean limit_processes(const Cgroups *cgroups, const char *id, uint64_t count, GError **error)
{
    return set(*cgroups->pids ? cgroups->pids : cgroups->unified, id, "pids.max", error, "%" PRIu64, count);
}

gboolean host_enable_limits(const Host *host, GError **error)
{
    const Cgroups *cgroups = host->cgroups;
    return enable_controllers(cgroups, error) &&
           limit_processes(cgroups, "", share_of_processes_for_all(count_host_processes()), error);
}

static gboolean make_roots(const Cgroups *cgroups, GError **error)
{
    const char *roots[] = ROOTS(cgroups);
    for (int i = 0; i < HIERARCHIES; i++)
        if (*roots[i] && !folder_make(roots[i], 0755, error))
            return FALSE;
    return TRUE;
}

static char *root_below(const char *own, const char *state_dir, Arena *arena)
{
    g_autofree char *digest = digest_hex(binary_from_string(state_dir));
    return *own ? arena_printf(arena, "%s/torpor-%.12s", own, digest) : "";
}

Cgroups *cgroups_open(const char *state_dir, Arena *arena, GError **error)
{
    const char *path = arena_printf(arena, "%s/cgroups", state_dir);
    Cgroups *cgroups = record_load(arena, &stored__cgroup_roots__descriptor, path, error);
    if (cgroups && g_file_test(cgroups->unified, G_FILE_TEST_IS_DIR))
        return make_roots(cgroups, error) ? cgroups : NULL;
    if (*error && !error_is(*error, ERR_NOT_FOUND))
        return NULL;
    g_clear_error(error);

    const char *own = own_folder(NULL, arena), *named = g_getenv(CGROUP_VARIABLE);
    if (named && (named[0] != '/' || !named[1] || !g_file_test(own, G_FILE_TEST_IS_DIR))) {
        error_set(error, ERR_PRECONDITION, CGROUP_VARIABLE " is \"%s\", which is not a cgroup below the root",
                  named);
        return NULL;
    }
    if (!*own) {
        error_set(error, ERR_PRECONDITION,
                  "cgroup2 is not mounted; Torpor needs it to freeze and kill sandboxes");
        return NULL;
    }
    cgroups = message_new(arena, &stored__cgroup_roots__descriptor);
    cgroups->version = FORMAT_VERSION;
    cgroups->unified = root_below(own, state_dir, arena);
    cgroups->cpu = root_below(own_folder("cpu", arena), state_dir, arena);
    cgroups->memory = root_below(own_folder("memory", arena), state_dir, arena);
    cgroups->pids = root_below(own_folder("pids", arena), state_dir, arena);
    if (record_save(path, cgroups, error) && make_roots(cgroups, error))
        return cgroups;
    g_autoptr(GError) ignored = NULL;
    remove_cgroup(cgroups, "", &ignored);
    return NULL;
}

gboolean sandbox_remove(const Sandbox *sandbox, GError **error)
{
    return remove_cgroup(sandbox->host->cgroups, sandbox->cgroup, error);
}

gboolean host_release(const Host *host, GError **error)
{
    return remove_cgroup(host->cgroups, "", error);
}

const char *host_attach_point(const Host *host)
{
    return host->cgroups->unified;
}

static gboolean limit_cpu(const Cgroups *cgroups, const char *id, double cores, GError **error)
{
    long quota_us = (long)(cores * CPU_PERIOD_US + 0.5);
    if (!*cgroups->cpu)
        return set(cgroups->unified, id, "cpu.max", error, "%ld %d", quota_us, CPU_PERIOD_US);
    /* v1 refuses a quota above a parent's, which then is the limit. */
    return set(cgroups->cpu, id, "cpu.cfs_quota_us", error, "%ld", quota_us) || forgive(EINVAL, error);
}

/* A kernel that does not account for swap has no file for it. */
static gboolean limit_memory(const Cgroups *cgroups, const char *id, uint64_t bytes, GError **error)
{
    if (!*cgroups->memory)
        return set(cgroups->unified, id, "memory.max", error, "%" PRIu64, bytes) &&
               (set(cgroups->unified, id, "memory.swap.max", error, "0") || forgive(ENOENT, error));
    return set(cgroups->memory, id, "memory.limit_in_bytes", error, "%" PRIu64, bytes) &&
           (set(cgroups->memory, id, "memory.memsw.limit_in_bytes", error, "%" PRIu64, bytes) ||
            forgive(ENOENT, error));
}

gboolean cgroup_create(const Sandbox *sandbox, const Api__Resources *limits, GArray *fds, GError **error)
{
    const Cgroups *cgroups = sandbox->host->cgroups;
    const char *roots[] = ROOTS(cgroups);
    for (int i = 0; i < HIERARCHIES; i++) {
        if (!*roots[i])
            continue;
        g_autofree char *folder = g_build_filename(roots[i], sandbox->cgroup, NULL),
                        *tasks = g_build_filename(folder, "tasks", NULL);
        if (mkdir(folder, 0755) < 0 && errno != EEXIST) /* Controllers may share a hierarchy. */
            return fail_errno(error, "make the cgroup %s", folder);
        int fd = i ? open(tasks, O_WRONLY | O_CLOEXEC) : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
            return fail_errno(error, "open the cgroup %s", folder);
        g_array_append_val(fds, fd);
    }
    uint64_t most_processes = share_of_processes_for_one(count_host_processes());
    return limit_cpu(cgroups, sandbox->cgroup, limits->cpu, error) &&
           limit_memory(cgroups, sandbox->cgroup, limits->memory_bytes, error) &&
           limit_processes(cgroups, sandbox->cgroup, MIN(limits->pids, most_processes), error);
}

int cgroup_create_for_services(const Sandbox *sandbox, GError **error)
{
    g_autofree char *folder = g_build_filename(sandbox->host->cgroups->unified, sandbox->cgroup,
                                               CGROUP_OF_SERVICES, NULL),
                    *path = g_build_filename(folder, "cgroup.procs", NULL);
    int fd = g_mkdir_with_parents(folder, 0755) == 0 ? open(path, O_WRONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        error_set_errno(error, "make the cgroup %s", folder);
    return fd;
}

gboolean sandbox_set_frozen(const Sandbox *sandbox, gboolean frozen, GError **error)
{
    return set(sandbox->host->cgroups->unified, sandbox->cgroup, "cgroup.freeze", error, "%d", frozen) ||
           forgive(ENOENT, error);
}

/* The kernel delays its notifications by several milliseconds, so the file is read again and again. */
static gboolean await_event(const Sandbox *sandbox, const char *event, GError **error)
{
    g_autofree char *path =
        g_build_filename(sandbox->host->cgroups->unified, sandbox->cgroup, "cgroup.events", NULL);
    for (int64_t deadline = deadline_in(EVENT_TIMEOUT_MS); !deadline_passed(deadline);
         coro_park(deadline_in(1))) {
        g_autoptr(GError) cause = NULL;
        g_autofree char *events = file_read_text(path, &cause);
        if (!events)
            return error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
        if (strstr(events, event))
            return TRUE;
    }
    return fail(error, ERR_TIMEOUT,
                "a process of the sandbox is stuck in the kernel: its cgroup has not reached \"%s\"", event);
}

gboolean sandbox_await_frozen(const Sandbox *sandbox, GError **error)
{
    return await_event(sandbox, "frozen 1", error);
}

gboolean sandbox_kill(const Sandbox *sandbox, GError **error)
{
    return (set(sandbox->host->cgroups->unified, sandbox->cgroup, "cgroup.kill", error, "1") ||
            forgive(ENOENT, error)) &&
           await_event(sandbox, "populated 0", error);
}
