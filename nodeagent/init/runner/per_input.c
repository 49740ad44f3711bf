#include "nodeagent/init/runner/per_input.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nodeagent/init/core/connection.h"
#include "nodeagent/init/core/events.h"
#include "nodeagent/wire/per_input.h"

typedef struct {
    void (*run)(char **arguments);
    char **arguments;
    Connection agent;
    int exits;
    bool is_suspending;
    /* The turn. */
    uint64_t input;
    pid_t command;
    int to_command, from_command;
    Buffer unwritten, printed;
} PerInput;

/* The command stays in this process's group, which init kills as a whole. */
static void begin(PerInput *per_input, const Frame *frame)
{
    int input[2], output[2];
    memcpy(&per_input->input, frame->body, sizeof per_input->input);
    if (pipe2(input, O_CLOEXEC) < 0 || pipe2(output, O_CLOEXEC) < 0 || (per_input->command = fork()) < 0)
        err(EXIT_FAILURE, "start the command");
    if (!per_input->command) {
        char number[24];
        snprintf(number, sizeof number, "%" PRIu64, per_input->input);
        setenv(PER_INPUT_VARIABLE, number, true);
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        per_input->run(per_input->arguments);
    }
    close(input[0]);
    close(output[1]);
    fcntl(per_input->to_command = input[1], F_SETFL, O_NONBLOCK);
    fcntl(per_input->from_command = output[0], F_SETFL, O_NONBLOCK);
    buffer_append(&per_input->unwritten, frame->body + sizeof per_input->input,
                  frame->size - sizeof per_input->input);
}

/* A line that is too long for an event goes in parts. */
static void send_lines(PerInput *per_input, bool is_over)
{
    while (per_input->printed.size) {
        const char *start = buffer_front(&per_input->printed);
        size_t room = MIN(per_input->printed.size, PER_INPUT_OUTPUT_BYTES + 1), size = 0;
        const char *end = NULL;
        for (int lines = 0; lines < PER_INPUT_OUTPUT_LINES && (end = memchr(start + size, '\n', room - size));
             lines++)
            size = end + 1 - start;
        if (!size && !is_over && room <= PER_INPUT_OUTPUT_BYTES)
            return;
        size = size ? size : MIN(room, PER_INPUT_OUTPUT_BYTES);
        connection_send(&per_input->agent, (WireType)PER_INPUT_OUTPUT, start, size, NULL, 0);
        buffer_drop(&per_input->printed, size);
    }
}

/* What it has left in the background may still hold the pipe, so only what is in there is read. */
static void end(PerInput *per_input, int wait_status)
{
    int waiting = 0;
    ioctl(per_input->from_command, FIONREAD, &waiting);
    for (size_t size = per_input->printed.size + waiting;
         per_input->printed.size < size &&
         buffer_fill(&per_input->printed, &per_input->from_command, size - per_input->printed.size);)
        ;
    send_lines(per_input, true);
    PerInputEnd result = { per_input->input, shell_status(wait_status) };
    connection_send(&per_input->agent, (WireType)PER_INPUT_END, &result, sizeof result, NULL, 0);
    events_close(&per_input->to_command);
    events_close(&per_input->from_command);
    buffer_clear(&per_input->unwritten);
    per_input->command = 0;
}

static bool take_frame(PerInput *per_input)
{
    Frame frame;
    if (!connection_peek(&per_input->agent, &frame))
        return false;
    if ((PerInputType)frame.type == PER_INPUT_INPUT)
        begin(per_input, &frame);
    else if ((PerInputType)frame.type == PER_INPUT_CANCEL && per_input->command)
        kill(0, SIGTERM);
    per_input->is_suspending |= (PerInputType)frame.type == PER_INPUT_SUSPEND;
    connection_drop(&per_input->agent, &frame);
    return true;
}

/* Returns whether anything happened. A turn is left to end by itself before a suspension. */
static bool advance(PerInput *per_input)
{
    bool progress = connection_transfer(&per_input->agent);
    progress |= take_frame(per_input);
    progress |= buffer_flush(&per_input->unwritten, per_input->to_command);
    if (!per_input->unwritten.size)
        events_close(&per_input->to_command);
    if (connection_has_room(&per_input->agent) &&
        buffer_fill(&per_input->printed, &per_input->from_command, CHUNK_BYTES)) {
        send_lines(per_input, false);
        progress = true;
    }
    struct signalfd_siginfo info;
    int wait_status = 0;
    if (read(per_input->exits, &info, sizeof info) > 0 && per_input->command &&
        waitpid(per_input->command, &wait_status, WNOHANG) > 0) {
        end(per_input, wait_status);
        progress = true;
    }
    if (per_input->is_suspending && !per_input->command) {
        connection_send(&per_input->agent, (WireType)PER_INPUT_SUSPENDED, NULL, 0, NULL, 0);
        per_input->is_suspending = false;
        progress = true;
    }
    return progress;
}

void per_input_serve(void (*run)(char **arguments), char **arguments)
{
    sigset_t all, exits;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    prctl(PR_SET_NAME, "torpor-turns");
    unsetenv("TORPOR_SOCKET");
    struct sockaddr_un address = { AF_UNIX, WIRE_RUNNER_SOCKET };
    PerInput per_input = { .run = run,
                           .arguments = arguments,
                           .agent = { socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) },
                           .exits = signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK),
                           .to_command = -1,
                           .from_command = -1 };
    if (per_input.exits < 0 || connect(per_input.agent.fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fcntl(per_input.agent.fd, F_SETFL, O_NONBLOCK) < 0)
        err(EXIT_FAILURE, "connect to the agent");
    connection_send(&per_input.agent, (WireType)PER_INPUT_READY, NULL, 0, NULL, 0);
    while (per_input.agent.fd >= 0) {
        if (advance(&per_input))
            continue;
        struct pollfd waits[] = {
            { per_input.agent.fd, per_input.agent.out.size ? POLLIN | POLLOUT : POLLIN },
            { per_input.exits, POLLIN },
            { per_input.to_command, POLLOUT },
            { connection_has_room(&per_input.agent) ? per_input.from_command : -1, POLLIN }
        };
        poll(waits, sizeof waits / sizeof *waits, -1);
    }
    _exit(EXIT_FAILURE);
}
