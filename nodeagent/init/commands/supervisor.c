#include "nodeagent/init/commands/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"

#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS 30000
/* A service that has lived this long was not in a crash loop. */
#define STEADY_MS 10000
/* A service has recovered once it has lived twice as long as its last run did, within these bounds. */
#define LEAST_RECOVERY_MS 5000
#define MOST_RECOVERY_MS 600000

static sigset_t awaited;

void supervisor_order(pid_t supervisor, int signal)
{
    sigqueue(supervisor, SUPERVISOR_SIGNAL, (union sigval){ signal });
    kill(supervisor, SIGCONT); /* Any process of the sandbox can stop it. */
}

/* A process's name may hold anything, so the fields are counted from its last bracket. */
static pid_t parent_of(long pid)
{
    char path[32], text[256] = "";
    snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *end = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    if (fd >= 0)
        close(fd);
    return end && strlen(end) > strlen(") S ") ? (pid_t)strtol(end + strlen(") S "), NULL, 10) : 0;
}

/* A group is killed at once, so no fork outruns that. */
static void kill_children(void)
{
    DIR *processes = must_have(opendir("/proc"));
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 0 || parent_of(pid) != getpid())
            continue;
        pid_t group = getpgid(pid);
        if (group > 1 && group != getpid())
            kill(-group, SIGKILL);
        kill(pid, SIGKILL);
    }
    closedir(processes);
}

/* Each death hands up the next generation. */
static void kill_all(void)
{
    for (kill_children(); wait(NULL) > 0; kill_children())
        while (waitpid(-1, NULL, WNOHANG) > 0)
            ;
}

static _Noreturn void end_as(int wait_status)
{
    if (WIFSIGNALED(wait_status)) {
        sigset_t fatal;
        sigemptyset(&fatal);
        sigaddset(&fatal, WTERMSIG(wait_status));
        signal(WTERMSIG(wait_status), SIG_DFL);
        kill(getpid(), WTERMSIG(wait_status));
        sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    }
    _exit(shell_status(wait_status));
}

/* The signal that init has ordered, or zero. An order to kill is carried out here. */
static int await_order(int64_t until_ms)
{
    siginfo_t info;
    int64_t rest_ms = MAX(until_ms - now_ms(), 0);
    struct timespec timeout = { .tv_sec = rest_ms / 1000, .tv_nsec = rest_ms % 1000 * 1000000 };
    if (sigtimedwait(&awaited, &info, until_ms == NEVER ? NULL : &timeout) != SUPERVISOR_SIGNAL ||
        info.si_pid != 1)
        return 0;
    if (info.si_value.sival_int != SIGKILL)
        return info.si_value.sival_int;
    kill_all();
    end_as(W_EXITCODE(0, SIGKILL));
}

static bool is_to_stop(int signal)
{
    return signal == SIGTERM || signal == SIGINT;
}

static void report_to_init(int wait_status)
{
    sigqueue(1, SUPERVISOR_SIGNAL, (union sigval){ wait_status });
}

/* Returns the wait status. If the process still lives at `recovered_at_ms`, init is told. */
static int run_once(const Program *program, int64_t recovered_at_ms, bool *is_stopped)
{
    pid_t child = fork();
    if (child == 0)
        program_run(program);
    if (child < 0) {
        dprintf(STDERR_FILENO, "torpor: cannot start the process: %s\n", start_problem(errno));
        return W_EXITCODE(STATUS_TORPOR_FAILED, 0);
    }
    for (;;) {
        int signal = await_order(recovered_at_ms), status = 0;
        *is_stopped |= is_to_stop(signal);
        if (signal && kill(-child, signal) < 0)
            kill(child, signal); /* It has not made its group yet. */
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            if (pid == child)
                return status;
        if (now_ms() >= recovered_at_ms) {
            report_to_init(0);
            recovered_at_ms = NEVER;
        }
    }
}

/* False if it is told to stop. */
static bool pause_for(int64_t pause_ms)
{
    for (int64_t end_ms = now_ms() + pause_ms; now_ms() < end_ms;)
        if (is_to_stop(await_order(end_ms)))
            return false;
    return true;
}

static int keep_running(const Program *program)
{
    for (int64_t pause_ms = 0, recovery_ms = 0;;) {
        bool is_stopped = false;
        int64_t start_ms = now_ms();
        int status = run_once(program, recovery_ms ? start_ms + recovery_ms : NEVER, &is_stopped);
        if (!status || is_stopped)
            return status;
        int64_t lived_ms = now_ms() - start_ms;
        kill_all();
        pause_ms = !pause_ms || lived_ms >= STEADY_MS ? FIRST_PAUSE_MS : MIN(2 * pause_ms, LONGEST_PAUSE_MS);
        recovery_ms = MIN(MAX(2 * lived_ms, LEAST_RECOVERY_MS), MOST_RECOVERY_MS);
        dprintf(STDERR_FILENO, SUPERVISOR_NOTICE "%d, and starts again in %.1f s\n", shell_status(status),
                (double)pause_ms / 1000);
        report_to_init(status);
        if (!pause_for(pause_ms))
            return status;
    }
}

void supervisor_run(const Program *program)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SUPERVISOR_SIGNAL);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "torpor-shepherd");
    end_as(program->run.flags & WIRE_SERVICE ? keep_running(program)
                                             : run_once(program, NEVER, &(bool){ false }));
}
