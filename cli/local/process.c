#include "cli/local/process.h"

#include <event2/event.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/loop/process.h"

#define START_TIMEOUT_S 60
#define STOP_TIMEOUT_MS 10000
#define LOG_TAIL_BYTES 1024
/* In /proc/PID/stat, counted from the field after the name. */
#define START_TIME_FIELD 19

static char *record_path(const LocalMember *member)
{
    return g_build_filename(member->folder, "pid", NULL);
}

/* Returns a process's id, start time and boot id as one string, or NULL if there is no such process. */
static char *identify(pid_t pid)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid), *status = file_read_text(path, &ignored);
    g_autofree char *boot = status ? file_read_text("/proc/sys/kernel/random/boot_id", &ignored) : NULL;
    if (!boot)
        return NULL;
    g_auto(GStrv) fields = g_strsplit(strrchr(status, ')') + 2, " ", -1);
    return g_strdup_printf("%d %s %s", pid, fields[START_TIME_FIELD], boot);
}

/* Returns a pidfd of the member's process, or -1 if it is not running. */
static int open_process(const LocalMember *member, pid_t *pid)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *path = record_path(member), *recorded = file_read_text(path, &ignored);
    *pid = recorded ? (pid_t)strtol(recorded, NULL, 10) : 0;
    auto_fd process = *pid > 0 ? pidfd_open(*pid, 0) : -1;
    g_autofree char *found = process >= 0 ? identify(*pid) : NULL;
    gboolean running = found && g_str_equal(found, recorded) &&
                       poll(&(struct pollfd){ .fd = process, .events = POLLIN }, 1, 0) == 0;
    return running ? g_steal_fd(&process) : -1;
}

pid_t member_pid(const LocalMember *member)
{
    pid_t pid = 0;
    auto_fd process = open_process(member, &pid);
    return process >= 0 ? pid : 0;
}

/* Where the controllers are on cgroup2, a node agent needs a cgroup of its own, which it must get from
 * systemd. */
static gboolean needs_scope(const LocalMember *member)
{
    return member->role == ROLE_NODE &&
           g_file_test("/sys/fs/cgroup/cgroup.controllers", G_FILE_TEST_EXISTS) &&
           g_file_test("/run/systemd/system", G_FILE_TEST_IS_DIR);
}

gboolean member_start(const LocalMember *member, GError **error)
{
    g_autofree char *program = member->role == ROLE_ETCD   ? g_find_program_in_path("etcd")
                               : member->role == ROLE_NODE ? sibling_program("torpor-node")
                                                           : sibling_program("torpor-scheduler");
    if (!program)
        return fail(error, ERR_NOT_FOUND, "there is no etcd in PATH; on Debian, install etcd-server");
    const char *flag = member->role == ROLE_ETCD ? "--config-file" : "--config";
    const char *plain[] = { program, flag, member->config_path, NULL };
    const char *scoped[] = { "systemd-run",
                             "--quiet",
                             "--scope",
                             "--collect",
                             "--property=Delegate=yes",
                             "--property=TasksMax=infinity",
                             program,
                             flag,
                             member->config_path,
                             NULL };
    pid_t pid = process_start_daemon(needs_scope(member) ? scoped : plain, member->log_path, error);
    if (pid < 0)
        return FALSE;
    g_autofree char *path = record_path(member), *identity = identify(pid);
    if (identity ? file_replace(path, identity, strlen(identity), error)
                 : fail(error, ERR_PRECONDITION, "/proc does not show process %d", pid))
        return TRUE;
    kill(pid, SIGKILL);
    return FALSE;
}

static char *last_log_line(const LocalMember *member)
{
    char tail[LOG_TAIL_BYTES] = "";
    auto_fd log = open(member->log_path, O_RDONLY | O_CLOEXEC);
    off_t start = log >= 0 ? lseek(log, 0, SEEK_END) - (off_t)sizeof tail + 1 : 0;
    if (log < 0 || pread(log, tail, sizeof tail - 1, MAX(start, 0)) <= 0)
        return g_strdup("nothing");
    const char *newline = strrchr(g_strchomp(tail), '\n');
    const char *line = newline ? newline + 1 : tail;
    g_autoptr(json_t) entry = json_loads(line, 0, NULL);
    const char *message = json_string_value(json_object_get(entry, "msg"));
    return g_strdup(message && member->role != ROLE_ETCD ? message : line);
}

static gboolean listens_on(int socket, unsigned port)
{
    struct sockaddr_in address = { 0 }; /* An IPv6 address has its port in the same place. */
    int listening = 0;
    return getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){ sizeof listening }) == 0 &&
           listening &&
           getsockname(socket, (struct sockaddr *)&address, &(socklen_t){ sizeof address }) == 0 &&
           address.sin_family != AF_UNIX && ntohs(address.sin_port) == port;
}

/* Inspects the member's own sockets. A test connection would also succeed if another program had taken the
 * port. */
static gboolean is_listening(const LocalMember *member)
{
    pid_t pid = 0;
    auto_fd process = open_process(member, &pid);
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_autoptr(GError) ignored = NULL;
    g_auto(GStrv) numbers = process >= 0 ? folder_list(folder, &ignored) : NULL;
    for (char **number = numbers; number && *number; number++) {
        auto_fd copy = pidfd_getfd(process, (int)strtol(*number, NULL, 10), 0);
        if (copy >= 0 && listens_on(copy, member->ports[0]))
            return TRUE;
    }
    return FALSE;
}

gboolean member_await_start(const LocalMember *member, GError **error)
{
    for (int64_t deadline = deadline_in(START_TIMEOUT_S * 1000L), pause_ms = FIRST_POLL_MS;;
         coro_back_off(&pause_ms, LONGEST_POLL_MS)) {
        gboolean listening = is_listening(member), running = member_pid(member) != 0;
        if (running && listening)
            return TRUE;
        if (running && !deadline_passed(deadline))
            continue;
        g_autofree char *line = last_log_line(member);
        return fail(error, ERR_PRECONDITION, "%s %s; %s ends with: %s", member->name,
                    running ? "does not listen after " G_STRINGIFY(START_TIMEOUT_S) " s" : "has exited",
                    member->log_path, line);
    }
}

gboolean member_stop(const LocalMember *member, int signal, GError **error)
{
    pid_t pid = 0;
    auto_fd process = open_process(member, &pid);
    for (const int *next = (const int[]){ signal, SIGKILL, 0 }; process >= 0 && *next; next++) {
        if (pidfd_send_signal(process, *next, NULL, 0) < 0 && errno != ESRCH)
            return fail_errno(error, "signal %s", member->name);
        if (coro_wait_fd(process, EV_READ, deadline_in(STOP_TIMEOUT_MS)))
            return TRUE;
    }
    return process < 0 || fail(error, ERR_TIMEOUT, "%s, process %d, does not exit", member->name, pid);
}

gboolean member_release(const LocalMember *member, GError **error)
{
    g_autofree char *program = sibling_program("torpor-node");
    return !g_file_test(member->state_dir, G_FILE_TEST_EXISTS) ||
           process_run((const char *[]){ program, "--config", member->config_path, "--release", NULL }, NULL,
                       0, error);
}
