#include "nodeagent/init/process/program.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"
#include "nodeagent/init/files/purge.h"
#include "nodeagent/init/process/user.h"
#include "nodeagent/init/runner/per_input.h"

static char *skip_strings(char *string, size_t count)
{
    for (; count; count--)
        string += strlen(string) + 1;
    return string;
}

static char **list_strings(char *string, size_t count)
{
    char **strings = must_have(calloc(count + 1, sizeof *strings));
    for (size_t i = 0; i < count; i++, string = skip_strings(string, 1))
        strings[i] = string;
    return strings;
}

Program program_read(const Frame *frame)
{
    Program program = { .type = frame->type, .user = frame->body + sizeof(WireRun) };
    memcpy(&program.run, frame->body, sizeof(WireRun));
    program.folder = skip_strings(program.user, 1);
    program.arguments = skip_strings(program.folder, 1);
    program.variables = skip_strings(program.arguments, program.run.argument_count);
    return program;
}

const char *program_variable(const Program *program, const char *name)
{
    size_t length = strlen(name);
    char *string = program->variables;
    for (size_t i = 0; i < program->run.variable_count; i++, string = skip_strings(string, 1))
        if (strncmp(string, name, length) == 0 && string[length] == '=')
            return string + length + 1;
    return NULL;
}

const char *start_problem(int cause)
{
    return cause == EAGAIN ? "the runner has its limit of processes" : strerror(cause);
}

void volunteer_for_oom(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "500");
        close(fd);
    }
}

static _Noreturn void give_up(int status, const char *subject, const char *problem)
{
    dprintf(STDERR_FILENO, "torpor: %s: %s\n", subject, problem);
    _exit(status);
}

/* Programs open /dev/stdout and /dev/tty by name, which takes the right to. */
static bool hand_over(const Program *program, const User *user)
{
    for (int fd = 0; fd < 3; fd++) {
        struct stat status;
        if (fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || isatty(fd)) &&
            fchown(fd, user->uid, user->gid) < 0)
            return false;
    }
    return program->type != WIRE_RUN_RUNNER || lchown(WIRE_RUNNER_SOCKET, user->uid, user->gid) == 0;
}

static void take_user(const Program *program)
{
    User user;
    if (!user_find(program->user, &user))
        give_up(STATUS_TORPOR_FAILED, program->user, "there is no such user or group in the runner");
    if (program->run.flags & WIRE_OWN_USER)
        user_claim_workspace(&user);
    if ((user.uid && !hand_over(program, &user)) || !user_become(&user))
        give_up(STATUS_TORPOR_FAILED, program->user, strerror(errno));
    setenv("HOME", user.home, false);
    setenv("USER", user.name, false);
}

static void clear_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void execute(char **arguments)
{
    clear_signals();
    execvp(arguments[0], arguments);
    if (errno == ENOENT)
        give_up(STATUS_NOT_FOUND, arguments[0], "command not found");
    give_up(STATUS_NOT_RUNNABLE, arguments[0], strerror(errno));
}

void program_run(const Program *program)
{
    char **arguments = list_strings(program->arguments, program->run.argument_count);
    environ = list_strings(program->variables, program->run.variable_count);
    setsid();
    if (program->run.flags & WIRE_TERMINAL && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        give_up(STATUS_TORPOR_FAILED, "take the terminal", strerror(errno));
    volunteer_for_oom();
    take_user(program);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* No command goes on with its end reported. */
    if (*program->folder && chdir(program->folder) < 0)
        give_up(STATUS_TORPOR_FAILED, program->folder, strerror(errno));

    if (program->type == WIRE_RUN_PURGE) {
        clear_signals();
        _exit(purge(arguments) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    if (program->run.flags & WIRE_PER_INPUT)
        per_input_serve(execute, arguments);
    execute(arguments);
}
