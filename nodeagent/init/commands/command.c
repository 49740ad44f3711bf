#include "nodeagent/init/commands/command.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"

/* How long a reader that has lost its connection can be sure to miss nothing. */
#define HOLD_MS 30000
/* More than a terminal holds. It cannot be asked how much that is. */
#define TERMINAL_BYTES (4 * CHUNK_BYTES)

static void resize(const Command *command, WireSize size)
{
    ioctl(command->outputs[0], TIOCSWINSZ, &(struct winsize){ size.rows, size.columns });
}

static void open_pipes(Command *command, int stdio[3])
{
    int *ours[] = { &command->input, &command->outputs[0], &command->outputs[1] };
    for (int i = 0, ends[2]; i < 3 && pipe2(ends, O_CLOEXEC) == 0; i++) {
        *ours[i] = ends[i == 0];
        stdio[i] = ends[i != 0];
    }
}

static void open_terminal(Command *command, int stdio[3])
{
    int master = command->outputs[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (master < 0 || unlockpt(master) < 0 || tcgetattr(master, &modes) < 0 ||
        (command->input = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return;
    modes.c_iflag |= IUTF8;
    tcsetattr(master, TCSANOW, &modes);
    resize(command, command->run.size);
    for (int i = 0; i < 3; i++)
        stdio[i] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
}

Command *command_start(const Program *program)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Command *command = must_have(malloc(sizeof *command));
    *command = (Command){ .run = program->run,
                          .start_time_us = now.tv_sec * 1000000 + now.tv_nsec / 1000,
                          .input = -1,
                          .outputs = { -1, -1 },
                          .input_ended = program->run.flags & WIRE_NO_INPUT,
                          .connection.fd = -1 };
    buffer_append(&command->title, program->arguments,
                  MIN(program->variables - program->arguments, WIRE_TITLE_BYTES));
    int stdio[3] = { -1, -1, -1 };
    if (spool_open(&command->spool))
        (program->run.flags & WIRE_TERMINAL ? open_terminal : open_pipes)(command, stdio);
    if (!child_start(&command->child, program, stdio)) {
        int cause = errno;
        command_free(command);
        errno = cause;
        return NULL;
    }
    events_watch(command->input, &command->due);
    for (int i = 0; i < 2 && command->outputs[i] >= 0; i++)
        events_watch(command->outputs[i], &command->due);
    return command;
}

void command_free(Command *command)
{
    events_close(&command->input);
    for (int i = 0; i < 2; i++)
        events_close(&command->outputs[i]);
    buffer_clear(&command->title);
    buffer_clear(&command->unwritten);
    failures_clear(&command->failures);
    spool_close(&command->spool);
    connection_close(&command->connection);
    free(command);
}

void command_attach(Command *command, Connection *connection, const Frame *request, uint64_t offset)
{
    Connection displaced = command->connection;
    command->connection = (Connection){ .fd = -1 };
    connection_move(&command->connection, connection, request, &command->due);
    *connection = displaced;
    if (connection->fd >= 0)
        connection_refuse(connection, EBUSY, "another client has attached to the command");
    else
        connection_close(connection);
    command->exit_offset = UINT64_MAX;
    command->position = command->spool.needed_from = offset;
    command->exit_sent = false;
    connection_send(&command->connection, WIRE_STARTED, &(WireStarted){ offset, command->run.flags },
                    sizeof(WireStarted), NULL, 0);
}

bool command_has_ended(const Command *command)
{
    return !command->child.pid && !command->owed[0] && !command->owed[1];
}

bool command_is_over(const Command *command)
{
    return command_has_ended(command) && command->connection.fd < 0 && command->outputs[0] < 0 &&
           command->outputs[1] < 0;
}

/* ---- Input */

/* A terminal cannot be closed one way. Its EOF character ends a line that has begun, and then the input. */
static void end_input(Command *command)
{
    struct termios modes;
    if (!command->input_ended && command->run.flags & WIRE_TERMINAL && tcgetattr(command->input, &modes) == 0)
        for (int i = 0; i <= command->is_in_a_line; i++)
            buffer_append(&command->unwritten, &modes.c_cc[VEOF], 1);
    command->input_ended = true;
}

static bool take_frame(Command *command)
{
    Frame frame;
    WireSize size;
    if (command->unwritten.size || !connection_peek(&command->connection, &frame))
        return false;
    if (frame.type == WIRE_STDIN_END) {
        end_input(command);
    } else if (frame.type == WIRE_RESIZE) {
        memcpy(&size, frame.body, sizeof size);
        resize(command, size);
    } else if (frame.type == WIRE_STDIN && frame.size && !command->input_ended) {
        buffer_append(&command->unwritten, frame.body, frame.size);
        command->is_in_a_line = frame.body[frame.size - 1] != '\n' && frame.body[frame.size - 1] != '\r';
    }
    connection_drop(&command->connection, &frame);
    return true;
}

static bool advance_input(Command *command)
{
    bool progress = take_frame(command);
    /* Input that has broken off must not look complete. */
    if (!progress && command->connection.fd < 0 && !command->input_ended &&
        !(command->run.flags & WIRE_DETACHED))
        child_kill_in(&command->child, 0, WIRE_KILLED_ON_REQUEST);
    progress |= buffer_flush(&command->unwritten, command->input);
    if (command->input >= 0 && (!command->child.pid || (!command->unwritten.size && command->input_ended))) {
        events_close(&command->input);
        progress = true;
    }
    return progress;
}

/* ---- Output */

static bool may_read(const Command *command)
{
    if (command->connection.fd >= 0 && command->spool.end - command->position >= CHUNK_BYTES)
        return false;
    return !(command->run.flags & WIRE_DETACHED) || spool_make_room(&command->spool);
}

static bool read_output(Command *command, int index)
{
    size_t *owed = &command->owed[index];
    bool owing = !command->child.pid && !command_has_ended(command);
    bool is_kept = !command_has_ended(command) || command->run.flags & WIRE_DETACHED;
    Buffer chunk = { 0 };
    if ((owing && !*owed) || (is_kept && !may_read(command)))
        return false;
    if (!buffer_fill(&chunk, &command->outputs[index], owing ? *owed : CHUNK_BYTES) && !owing)
        return false;
    if (chunk.size && is_kept)
        spool_append(&command->spool, index, buffer_front(&chunk), chunk.size);
    if (owing) /* If a pipe has less, another reader in the sandbox has taken it. */
        *owed = chunk.size ? *owed - chunk.size : 0;
    buffer_clear(&chunk);
    return true;
}

static bool send_output(Command *command)
{
    Connection *connection = &command->connection;
    if (connection->fd < 0 || command->exit_sent || !connection_has_room(connection))
        return false;
    if (command_has_ended(command))
        command->exit_offset = MIN(command->exit_offset, command->spool.end);
    if (command->position < MIN(command->spool.end, command->exit_offset)) {
        command->position = spool_send(&command->spool, command->position, connection);
        return true;
    }
    command->exit_sent = command_has_ended(command);
    if (command->exit_sent)
        connection_send(connection, WIRE_EXIT, &command->child.exit, sizeof(WireExit), NULL, 0);
    return command->exit_sent;
}

/* What was sent last to a reader that has gone may not have arrived, so for a while nothing is dropped. */
static void mark_needed(Command *command)
{
    Spool *spool = &command->spool;
    spool->has_reader = command->connection.fd >= 0;
    if (spool->has_reader) {
        spool->needed_from = command->position;
        command->held_until_ms = command->run.flags & WIRE_DETACHED ? NEVER : 0;
    } else {
        command->held_until_ms = MIN(command->held_until_ms, now_ms() + HOLD_MS);
        if (now_ms() >= command->held_until_ms)
            command->held_until_ms = 0;
        spool->needed_from = command->held_until_ms ? 0 : UINT64_MAX;
    }
    if (!(command->run.flags & WIRE_DETACHED))
        spool_drop(spool, MIN(spool->needed_from, spool->end));
}

int64_t command_advance(Command *command)
{
    if (command->due || (command->held_until_ms && now_ms() >= command->held_until_ms)) {
        mark_needed(command);
        command->due = advance_input(command);
        for (int i = 0; i < 2; i++)
            command->due |= read_output(command, i);
        command->due |= send_output(command);
        command->due |= connection_transfer(&command->connection);
    }
    if (!command->due)
        failures_take_output(&command->failures, &command->spool);
    int64_t kill_at_ms = child_check(&command->child);
    return command->due ? 0 : MIN(kill_at_ms, command->held_until_ms ? command->held_until_ms : NEVER);
}

void command_note_exit(Command *command, pid_t pid, int wait_status)
{
    if (!child_note_exit(&command->child, pid, wait_status))
        return;
    failures_clear(&command->failures);
    for (int i = 0; i < 2; i++) {
        int waiting = 0;
        if (command->outputs[i] >= 0 && ioctl(command->outputs[i], FIONREAD, &waiting) == 0)
            command->owed[i] = command->run.flags & WIRE_TERMINAL ? TERMINAL_BYTES : (size_t)waiting;
    }
    command->due = true;
}
