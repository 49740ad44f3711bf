#include "nodeagent/sandbox/processes.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/sandbox/sandbox_internal.h"
#include "nodeagent/wire/frames.h"

#define LIMIT_ANCESTORS 64

typedef struct {
    pid_t pid, parent, group;
    gboolean is_init;
} Process;

/* ---- One process. It may end at any moment, and then each of these finds nothing. */

static size_t read_start(pid_t pid, const char *file, char *text, size_t room)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, file);
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd >= 0 ? read(fd, text, room) : 0;
    return MAX(size, 0);
}

/* The rest of the line that begins with the key, or NULL. The kernel escapes newlines in a process's name, so
 * a process cannot forge a line. */
static char *find_field(const char *text, const char *key)
{
    g_autofree char *start = g_strconcat("\n", key, ":", NULL);
    const char *line = text ? strstr(text, start) : NULL;
    return line ? g_strndup(line + strlen(start), strcspn(line + strlen(start), "\n")) : NULL;
}

static pid_t find_id(const char *text, const char *key)
{
    g_autofree char *field = find_field(text, key);
    return field ? (pid_t)g_ascii_strtoll(field, NULL, 10) : 0;
}

/* A zombie has ended already, unless it is the first thread of a process whose other threads go on. */
static gboolean read_process(pid_t pid, Process *process)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid);
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) content = file_read(path, (size_t)1 << 20, &ignored);
    const char *status = content ? g_bytes_get_data(content, NULL) : NULL;
    g_autofree char *ids = find_field(status, "NSpid"), *state = find_field(status, "State");
    if (!ids || !state || (g_str_has_prefix(state, "\tZ") && find_id(status, "Threads") <= 1))
        return FALSE;
    *process = (Process){ .pid = pid,
                          .parent = find_id(status, "PPid"),
                          .group = find_id(status, "NSpgid"),
                          .is_init = g_str_has_suffix(ids, "\t1") };
    return TRUE;
}

/* A name could be forged, but no process of the sandbox can open init's program in order to run it. */
static gboolean run_same_program(pid_t first, pid_t second)
{
    g_autofree char *first_path = g_strdup_printf("/proc/%d/exe", first),
                    *second_path = g_strdup_printf("/proc/%d/exe", second);
    struct stat of_first, of_second;
    return stat(first_path, &of_first) == 0 && stat(second_path, &of_second) == 0 &&
           of_first.st_dev == of_second.st_dev && of_first.st_ino == of_second.st_ino;
}

/* The name stands in for a command line that the process has wiped. */
static char *read_command_line(pid_t pid)
{
    char line[PROCESS_LINE_BYTES + 1] = "";
    size_t size = read_start(pid, "cmdline", line, PROCESS_LINE_BYTES);
    for (size_t i = 0; i < size; i++)
        line[i] = line[i] ? line[i] : ' ';
    if (!*g_strstrip(line))
        line[read_start(pid, "comm", line, PROCESS_LINE_BYTES)] = '\0';
    g_strchomp(line);
    return text_printable(line, strlen(line));
}

/* ---- The runner process. Orphans become children of init too, so only init's descriptors can tell it. */

static pid_t target_of_pidfd(pid_t init, const char *number)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *path = g_strdup_printf("/proc/%d/fdinfo/%s", init, number),
                    *text = file_read_text(path, &ignored);
    return find_id(text, "Pid");
}

static pid_t peer_of_runner_socket(pid_t init, const char *number)
{
    auto_fd process = pidfd_open(init, 0);
    auto_fd copy = process >= 0 ? pidfd_getfd(process, (int)g_ascii_strtoll(number, NULL, 10), 0) : -1;
    struct sockaddr_un address = { 0 };
    struct ucred peer = { 0 };
    if (copy < 0 || getsockname(copy, (struct sockaddr *)&address, &(socklen_t){ sizeof address }) < 0 ||
        strncmp(address.sun_path, WIRE_RUNNER_SOCKET, sizeof address.sun_path) != 0)
        return 0;
    return getsockopt(copy, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0 ? peer.pid : 0;
}

/* A wrapper such as timeout(1) puts the process that connects into another group, which comes back too. */
static void add_groups_of_lineage(GHashTable *groups, pid_t pid, pid_t init)
{
    Process process;
    for (int depth = 0; depth < LIMIT_ANCESTORS && pid > 0 && pid != init && read_process(pid, &process);
         depth++, pid = process.parent)
        g_hash_table_add(groups, GINT_TO_POINTER(process.group));
}

/* init has a pidfd of the runner process (though not the init of the first release), and the socket that the
 * process has connected to. */
static GHashTable *find_runner_groups(pid_t init)
{
    GHashTable *groups = g_hash_table_new(NULL, NULL);
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", init);
    g_autoptr(GError) ignored = NULL;
    g_auto(GStrv) numbers = folder_list(folder, &ignored);
    for (char **number = numbers; number && *number; number++) {
        g_autofree char *path = g_build_filename(folder, *number, NULL), *kind = g_file_read_link(path, NULL);
        if (kind && strstr(kind, "pidfd"))
            add_groups_of_lineage(groups, target_of_pidfd(init, *number), init);
        else if (kind && g_str_has_prefix(kind, "socket:"))
            add_groups_of_lineage(groups, peer_of_runner_socket(init, *number), init);
    }
    return groups;
}

/* ---- What a hibernation would end */

typedef struct {
    const Sandbox *sandbox;
    GPtrArray *lines;
    guint count;
} Listing;

/* The services are in a cgroup of their own, and so are not among these. */
static gboolean list_others(void *arg, GError **error)
{
    Listing *listing = arg;
    g_autoptr(GArray) pids = cgroup_list_processes(listing->sandbox, error);
    if (!pids || pids->len <= 1)
        return pids != NULL;
    g_autoptr(GArray) processes = g_array_new(FALSE, FALSE, sizeof(Process));
    pid_t init = 0;
    for (guint i = 0; i < pids->len; i++) {
        Process process;
        if (!read_process(g_array_index(pids, pid_t, i), &process))
            continue;
        if (process.is_init)
            init = process.pid;
        else
            g_array_append_val(processes, process);
    }
    g_autoptr(GHashTable) runner_groups = find_runner_groups(init);
    for (guint i = 0; init && i < processes->len; i++) {
        const Process *process = &g_array_index(processes, Process, i);
        if (g_hash_table_contains(runner_groups, GINT_TO_POINTER(process->group)) ||
            run_same_program(process->pid, init))
            continue;
        g_autofree char *line =
            listing->lines->len < PROCESSES_LISTED ? read_command_line(process->pid) : NULL;
        if (line && !*line && !read_process(process->pid, &(Process){ 0 }))
            continue;
        listing->count++;
        if (line)
            g_ptr_array_add(listing->lines, g_steal_pointer(&line));
    }
    return TRUE;
}

GPtrArray *processes_list_others(const Sandbox *sandbox, guint *count, GError **error)
{
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    Listing listing = { .sandbox = sandbox, .lines = lines };
    if (!loop_offload(list_others, &listing, error))
        return NULL;
    if (count)
        *count = listing.count;
    return g_steal_pointer(&lines);
}

/* ---- The services */

/* A supervisor is a child of init that runs init's program. `known` has the answers so far, by pid, which
 * keeps a long chain of processes from costing its square. */
static pid_t find_supervisor(Process process, GHashTable *known)
{
    void *supervisor = NULL;
    Process parent;
    for (int depth = 0; depth < LIMIT_ANCESTORS; depth++, process = parent) {
        if (g_hash_table_lookup_extended(known, GINT_TO_POINTER(process.parent), NULL, &supervisor))
            return GPOINTER_TO_INT(supervisor);
        if (!read_process(process.parent, &parent))
            return 0;
        if (parent.is_init)
            return run_same_program(process.pid, parent.pid) ? process.pid : 0;
    }
    return 0;
}

typedef struct {
    const Sandbox *services;
    GArray *processes;
    GPtrArray *lines;
    guint count;
} ServiceJob;

static gboolean list_services(void *arg, GError **error)
{
    const ServiceJob *job = arg;
    g_autoptr(GArray) pids = cgroup_list_processes(job->services, error);
    g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
    for (guint i = 0; pids && i < pids->len; i++) {
        Process process;
        if (!read_process(g_array_index(pids, pid_t, i), &process))
            continue;
        ServiceProcess found = { .pid = process.pid, .supervisor = find_supervisor(process, known) };
        g_hash_table_insert(known, GINT_TO_POINTER(found.pid), GINT_TO_POINTER(found.supervisor));
        g_array_append_val(job->processes, found);
    }
    return pids != NULL;
}

GArray *processes_list_services(const Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    ServiceJob job = { .services = sandbox->services,
                       .processes = g_array_new(FALSE, FALSE, sizeof(ServiceProcess)) };
    if (!loop_offload(list_services, &job, &error))
        log_warning("list the processes of the services: %s", error->message);
    return job.processes;
}

/* Runs `func`, which cannot fail, on a thread of the pool, with the services' processes in its job. */
static ServiceJob run_on_services(const Sandbox *sandbox, BlockingFunc func)
{
    g_autoptr(GArray) processes = processes_list_services(sandbox);
    ServiceJob job = { .services = sandbox->services, .processes = processes };
    g_autoptr(GError) ignored = NULL;
    loop_offload(func, &job, &ignored);
    return (ServiceJob){ .lines = job.lines, .count = job.count };
}

static gboolean list_daemons(void *arg, GError **unused)
{
    ServiceJob *job = arg;
    job->lines = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < job->processes->len && job->lines->len < PROCESSES_LISTED; i++) {
        const ServiceProcess *process = &g_array_index(job->processes, ServiceProcess, i);
        if (!process->supervisor)
            g_ptr_array_add(job->lines, read_command_line(process->pid));
    }
    return TRUE;
}

GPtrArray *processes_list_daemons(const Sandbox *sandbox)
{
    return run_on_services(sandbox, list_daemons).lines;
}

/* SIGCONT lets a process that has been stopped handle its SIGTERM. */
static gboolean terminate_services(void *arg, GError **unused)
{
    const ServiceJob *job = arg;
    for (guint i = 0; i < job->processes->len; i++) {
        const ServiceProcess *process = &g_array_index(job->processes, ServiceProcess, i);
        if (process->supervisor == process->pid) {
            cgroup_signal_member(job->services, process->pid, SIGSTOP);
        } else {
            cgroup_signal_member(job->services, process->pid, SIGTERM);
            cgroup_signal_member(job->services, process->pid, SIGCONT);
        }
    }
    return TRUE;
}

void processes_terminate_services(const Sandbox *sandbox)
{
    run_on_services(sandbox, terminate_services);
}

static gboolean kill_idle_supervisors(void *arg, GError **unused)
{
    ServiceJob *job = arg;
    g_autoptr(GHashTable) busy = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < job->processes->len; i++) {
        const ServiceProcess *process = &g_array_index(job->processes, ServiceProcess, i);
        if (process->supervisor && process->supervisor != process->pid)
            g_hash_table_add(busy, GINT_TO_POINTER(process->supervisor));
    }
    for (guint i = 0; i < job->processes->len; i++) {
        const ServiceProcess *process = &g_array_index(job->processes, ServiceProcess, i);
        if (process->supervisor == process->pid &&
            !g_hash_table_contains(busy, GINT_TO_POINTER(process->pid)))
            cgroup_signal_member(job->services, process->pid, SIGKILL);
    }
    job->count = g_hash_table_size(busy);
    return TRUE;
}

guint processes_kill_idle_supervisors(const Sandbox *sandbox)
{
    return run_on_services(sandbox, kill_idle_supervisors).count;
}
