#include "nodeagent/init/process/child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nodeagent/init/commands/supervisor.h"
#include "nodeagent/init/core/events.h"

static _Noreturn void become(const Program *program, const int stdio[3])
{
    for (int fd = 0; fd < 3; fd++)
        dup2(stdio[fd], fd);
    if (program->run.flags & WIRE_SERVICE && write(WIRE_SERVICES_FD, "0", 1) < 0)
        perror("torpor: join the cgroup of services");
    closefrom(STDERR_FILENO + 1);
    if (program->type == WIRE_RUN_RUNNER)
        program_run(program);
    supervisor_run(program);
}

bool child_start(Child *child, const Program *program, int stdio[3])
{
    /* After a failure to open one of them, errno still says why. */
    pid_t pid = stdio[0] >= 0 && stdio[1] >= 0 && stdio[2] >= 0 ? fork() : -1;
    if (pid == 0)
        become(program, stdio);
    int cause = errno;
    for (int i = 0; i < 3; i++)
        events_close(&stdio[i]);
    *child = (Child){ .pid = pid > 0 ? pid : 0,
                      .is_supervisor = program->type != WIRE_RUN_RUNNER,
                      .exit = { .mark = program->run.mark },
                      .kill_at_ms = NEVER };
    if (program->run.timeout_ms && program->run.timeout_ms < INT64_MAX / 2)
        child_kill_in(child, (int64_t)program->run.timeout_ms, WIRE_KILLED_AT_TIMEOUT);
    errno = cause;
    return pid > 0;
}

void child_refuse(Connection *connection)
{
    connection_refuse(connection, EAGAIN, "cannot start the process: %s", start_problem(errno));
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
        if (child->is_supervisor) {
            supervisor_order(child->pid, SIGKILL);
        } else {
            kill(child->pid, SIGKILL); /* It may not have made its group yet. */
            kill(-child->pid, SIGKILL);
        }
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
