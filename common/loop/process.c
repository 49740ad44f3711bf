#include "common/loop/process.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/file.h"

#define FIRST_PASSED_FD 3
#define MAX_PASSED_FDS 16
#define OUTPUT_BYTES 2048
#define POLL_MS 10

typedef struct {
    const char *const *argv;
    const int *fds;
    size_t fd_count;
    int output;
    pid_t pid;
    int status;
} Command;

static pid_t spawn(const Command *command, GError **error)
{
    g_assert(command->fd_count <= MAX_PASSED_FDS);
    int count = (int)command->fd_count, clear = FIRST_PASSED_FD + count;
    int moved[MAX_PASSED_FDS];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, command->output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, command->output, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int i = 0; i < count; i++) {
        /* The descriptors are moved to high numbers first, since one may have the number that another is to
         * get. */
        moved[i] = fcntl(command->fds[i], F_DUPFD_CLOEXEC, clear);
        posix_spawn_file_actions_adddup2(&actions, moved[i], FIRST_PASSED_FD + i);
    }
    posix_spawn_file_actions_addclosefrom_np(&actions, clear);

    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    pid_t pid = -1;
    errno =
        posix_spawnp(&pid, command->argv[0], &actions, &attributes, (char *const *)command->argv, environ);
    if (errno) {
        error_set_errno(error, "run %s", command->argv[0]);
        pid = -1;
    }
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < count; i++)
        fd_clear(&moved[i]);
    return pid;
}

static gboolean start(void *arg, GError **error)
{
    Command *command = arg;
    return (command->pid = spawn(command, error)) >= 0;
}

/* This does not wait on the thread pool, because the program may itself be waiting for a job of that pool. */
static void await_exit(void *arg)
{
    Command *command = arg;
    auto_fd process = pidfd_open(command->pid, 0);
    while (waitpid(command->pid, &command->status, WNOHANG) == 0)
        if (process < 0 || !coro_wait_fd(process, EV_READ, FOREVER))
            coro_sleep(POLL_MS);
}

gboolean process_run(const char *const *argv, const int *fds, size_t fd_count, GError **error)
{
    auto_fd output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0)
        return fail_errno(error, "run %s", argv[0]);
    Command command = { .argv = argv,
                        .fds = fds,
                        .fd_count = fd_count,
                        .output = output,
                        .status = W_EXITCODE(EXIT_FAILURE, 0) };
    if (!loop_offload(start, &command, error))
        return FALSE;
    coro_join(coro_start(await_exit, &command));
    if (g_spawn_check_wait_status(command.status, error))
        return TRUE;

    char text[OUTPUT_BYTES] = "";
    g_autofree char *name = g_path_get_basename(argv[0]);
    if (pread(output, text, sizeof text - 1, 0) <= 0)
        return fail_in(error, "%s: ", name);
    g_clear_error(error);
    return fail(error, ERR_INTERNAL, "%s: %s", name, g_strstrip(text));
}

pid_t process_start_daemon(const char *const *argv, const char *log_path, GError **error)
{
    if (!log_path)
        return spawn(&(Command){ .argv = argv, .output = STDERR_FILENO }, error);
    auto_fd log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0) {
        error_set_errno(error, "open %s", log_path);
        return -1;
    }
    return spawn(&(Command){ .argv = argv, .output = log }, error);
}

char *sibling_program(const char *name)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self ? self : "");
    return g_build_filename(folder, name, NULL);
}
