#include "nodeagent/init/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nodeagent/init/events.h"
#include "nodeagent/init/purge.h"

/* As a shell has them. */
#define STATUS_NOT_RUNNABLE 126
#define STATUS_NOT_FOUND 127

static char **take_strings(char **next, size_t count)
{
    char **strings = must_have(calloc(count + 1, sizeof *strings));
    for (size_t i = 0; i < count; i++) {
        strings[i] = *next;
        *next += strlen(*next) + 1;
    }
    return strings;
}

/* When the sandbox is out of memory, the kernel is to pick any process but init. */
static void volunteer_for_oom(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "500");
}

const char *child_variable(const Frame *frame, const char *name)
{
    WireRun run;
    memcpy(&run, frame->body, sizeof run);
    const char *string = frame->body + sizeof run;
    size_t length = strlen(name);
    for (size_t i = 0; i < run.argument_count + run.variable_count; i++, string += strlen(string) + 1)
        if (i >= run.argument_count && strncmp(string, name, length) == 0 && string[length] == '=')
            return string + length + 1;
    return NULL;
}

static _Noreturn void become(const Frame *frame, const WireRun *run, const int stdio[3])
{
    char *strings = frame->body + sizeof *run;
    char **arguments = take_strings(&strings, run->argument_count);
    environ = take_strings(&strings, run->variable_count);
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    volunteer_for_oom();
    for (int fd = 0; fd < 3; fd++)
        dup2(stdio[fd], fd);
    if (frame->type == WIRE_RUN_PURGE)
        _exit(close_range(STDERR_FILENO + 1, ~0U, 0) == 0 && purge(arguments) ? EXIT_SUCCESS : EXIT_FAILURE);
    execvp(arguments[0], arguments);
    bool missing = errno == ENOENT;
    dprintf(STDERR_FILENO, "torpor: %s: %s\n", arguments[0], missing ? "command not found" : strerror(errno));
    _exit(missing ? STATUS_NOT_FOUND : STATUS_NOT_RUNNABLE);
}

bool child_start(Child *child, const Frame *frame, int stdio[3])
{
    WireRun run;
    memcpy(&run, frame->body, sizeof run);
    /* After a failure to open one of them, errno still says why. */
    pid_t pid = stdio[0] >= 0 && stdio[1] >= 0 && stdio[2] >= 0 ? fork() : -1;
    if (pid == 0)
        become(frame, &run, stdio);
    int cause = errno;
    for (int i = 0; i < 3; i++)
        events_close(&stdio[i]);
    *child = (Child){ .pid = pid > 0 ? pid : 0, .kill_at_ms = NEVER };
    if (run.timeout_ms && run.timeout_ms < INT64_MAX / 2)
        child_kill_in(child, (int64_t)run.timeout_ms, WIRE_KILLED_AT_TIMEOUT);
    errno = cause;
    return pid > 0;
}

void child_kill_in(Child *child, int64_t delay_ms, WireKillReason reason)
{
    if (child->pid && !child->exit.kill_reason && now_ms() + delay_ms < child->kill_at_ms) {
        child->kill_at_ms = now_ms() + delay_ms;
        child->kill_reason = reason;
    }
}

int64_t child_check(Child *child)
{
    if (child->pid && child->kill_at_ms <= now_ms()) {
        kill(child->pid, SIGKILL); /* It may not have made its group yet. */
        kill(-child->pid, SIGKILL);
        child->exit.kill_reason = child->kill_reason;
        child->kill_at_ms = NEVER;
    }
    return child->pid ? child->kill_at_ms : NEVER;
}

bool child_note_exit(Child *child, pid_t pid, int wait_status)
{
    if (child->pid != pid)
        return false;
    child->pid = 0;
    child->exit.wait_status = wait_status;
    if (!WIFSIGNALED(wait_status) || WTERMSIG(wait_status) != SIGKILL)
        child->exit.kill_reason = WIRE_NOT_KILLED;
    return true;
}
