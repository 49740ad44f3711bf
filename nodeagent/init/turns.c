#include "nodeagent/init/turns.h"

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

#include "nodeagent/init/events.h"
#include "nodeagent/init/peer.h"
#include "nodeagent/wire/turns.h"

typedef struct {
    void (*run)(char **arguments);
    char **arguments;
    Peer agent;
    int exits;
    bool is_suspending;
    /* The turn. */
    uint64_t input;
    pid_t command;
    int to_command, from_command;
    Buffer unwritten, printed;
} Turns;

/* The command stays in this process's group, which init kills as a whole. */
static void begin(Turns *turns, const Frame *frame)
{
    int input[2], output[2];
    memcpy(&turns->input, frame->body, sizeof turns->input);
    if (pipe2(input, O_CLOEXEC) < 0 || pipe2(output, O_CLOEXEC) < 0 || (turns->command = fork()) < 0)
        err(EXIT_FAILURE, "start the command");
    if (!turns->command) {
        char number[24];
        snprintf(number, sizeof number, "%" PRIu64, turns->input);
        setenv(TURN_VARIABLE, number, true);
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        turns->run(turns->arguments);
    }
    close(input[0]);
    close(output[1]);
    fcntl(turns->to_command = input[1], F_SETFL, O_NONBLOCK);
    fcntl(turns->from_command = output[0], F_SETFL, O_NONBLOCK);
    buffer_append(&turns->unwritten, frame->body + sizeof turns->input, frame->size - sizeof turns->input);
}

/* A line that is too long for an event goes in parts. */
static void send_lines(Turns *turns, bool is_over)
{
    while (turns->printed.size) {
        const char *start = buffer_front(&turns->printed);
        size_t room = MIN(turns->printed.size, TURN_OUTPUT_BYTES + 1), size = 0;
        const char *end = NULL;
        for (int lines = 0; lines < TURN_OUTPUT_LINES && (end = memchr(start + size, '\n', room - size));
             lines++)
            size = end + 1 - start;
        if (!size && !is_over && room <= TURN_OUTPUT_BYTES)
            return;
        size = size ? size : MIN(room, TURN_OUTPUT_BYTES);
        peer_send(&turns->agent, (WireType)TURN_OUTPUT, start, size, NULL, 0);
        buffer_drop(&turns->printed, size);
    }
}

/* What it has left in the background may still hold the pipe, so only what is in there is read. */
static void end(Turns *turns, int wait_status)
{
    int waiting = 0;
    ioctl(turns->from_command, FIONREAD, &waiting);
    for (size_t size = turns->printed.size + waiting;
         turns->printed.size < size &&
         buffer_fill(&turns->printed, &turns->from_command, size - turns->printed.size);)
        ;
    send_lines(turns, true);
    TurnEnd result = { turns->input, shell_status(wait_status) };
    peer_send(&turns->agent, (WireType)TURN_END, &result, sizeof result, NULL, 0);
    events_close(&turns->to_command);
    events_close(&turns->from_command);
    buffer_clear(&turns->unwritten);
    turns->command = 0;
}

static bool take_frame(Turns *turns)
{
    Frame frame;
    if (!peer_peek(&turns->agent, &frame))
        return false;
    if ((TurnType)frame.type == TURN_INPUT)
        begin(turns, &frame);
    else if ((TurnType)frame.type == TURN_CANCEL && turns->command)
        kill(0, SIGTERM);
    turns->is_suspending |= (TurnType)frame.type == TURN_SUSPEND;
    peer_drop(&turns->agent, &frame);
    return true;
}

/* Returns whether anything happened. A turn is left to end by itself before a suspension. */
static bool advance(Turns *turns)
{
    bool progress = peer_transfer(&turns->agent);
    progress |= take_frame(turns);
    progress |= buffer_flush(&turns->unwritten, turns->to_command);
    if (!turns->unwritten.size)
        events_close(&turns->to_command);
    if (peer_has_room(&turns->agent) && buffer_fill(&turns->printed, &turns->from_command, CHUNK_BYTES)) {
        send_lines(turns, false);
        progress = true;
    }
    struct signalfd_siginfo info;
    int wait_status = 0;
    if (read(turns->exits, &info, sizeof info) > 0 && turns->command &&
        waitpid(turns->command, &wait_status, WNOHANG) > 0) {
        end(turns, wait_status);
        progress = true;
    }
    if (turns->is_suspending && !turns->command) {
        peer_send(&turns->agent, (WireType)TURN_SUSPENDED, NULL, 0, NULL, 0);
        turns->is_suspending = false;
        progress = true;
    }
    return progress;
}

void turns_serve(void (*run)(char **arguments), char **arguments)
{
    sigset_t all, exits;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    prctl(PR_SET_NAME, "torpor-turns");
    unsetenv("TORPOR_SOCKET");
    struct sockaddr_un address = { AF_UNIX, WIRE_RUNNER_SOCKET };
    Turns turns = { run,
                    arguments,
                    { socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) },
                    signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK),
                    .to_command = -1,
                    .from_command = -1 };
    if (turns.exits < 0 || connect(turns.agent.fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fcntl(turns.agent.fd, F_SETFL, O_NONBLOCK) < 0)
        err(EXIT_FAILURE, "connect to the agent");
    peer_send(&turns.agent, (WireType)TURN_READY, NULL, 0, NULL, 0);
    while (turns.agent.fd >= 0) {
        if (advance(&turns))
            continue;
        struct pollfd waits[] = { { turns.agent.fd, turns.agent.out.size ? POLLIN | POLLOUT : POLLIN },
                                  { turns.exits, POLLIN },
                                  { turns.to_command, POLLOUT },
                                  { peer_has_room(&turns.agent) ? turns.from_command : -1, POLLIN } };
        poll(waits, sizeof waits / sizeof *waits, -1);
    }
    _exit(EXIT_FAILURE);
}
