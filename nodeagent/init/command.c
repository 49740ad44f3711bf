#include "nodeagent/init/command.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "nodeagent/init/events.h"

bool command_start(Command *command, const Frame *run, Peer *peer, bool *due)
{
    int pipes[3][2] = { { -1, -1 }, { -1, -1 }, { -1, -1 } };
    for (int i = 0; i < 3 && pipe2(pipes[i], O_CLOEXEC) == 0;)
        i++;
    int ours[3] = { pipes[0][1], pipes[1][0], pipes[2][0] };
    *command = (Command){ .input = ours[0], .outputs = { ours[1], ours[2] } };
    bool started = child_start(&command->child, run, (int[]){ pipes[0][0], pipes[1][1], pipes[2][1] });
    int cause = errno;
    for (int i = 0; i < 3; i++) {
        if (started)
            events_watch(ours[i], due);
        else
            events_close(&ours[i]);
    }
    if (started)
        peer_send(peer, WIRE_STARTED, &command->child.pid, sizeof(int32_t), NULL, 0);
    errno = cause;
    return started;
}

static bool advance_input(Command *command, Peer *peer)
{
    Frame frame;
    bool taken = !command->unwritten.size && peer_peek(peer, &frame);
    if (taken) {
        if (frame.type == WIRE_STDIN)
            buffer_append(&command->unwritten, frame.body, frame.size);
        else
            command->input_ended = true;
        peer_drop(peer, &frame);
    }
    bool written = buffer_flush(&command->unwritten, command->input);
    if (!command->child.pid || (!command->unwritten.size && (command->input_ended || peer->fd < 0)))
        events_close(&command->input);
    return taken || written;
}

static bool advance_output(Command *command, Peer *peer, int index)
{
    size_t *owed = &command->owed[index];
    bool owing = !command->child.pid && !command->exit_sent;
    Buffer chunk = { 0 };
    if ((!command->exit_sent && !peer_has_room(peer)) || (owing && !*owed))
        return false;
    if (!buffer_fill(&chunk, &command->outputs[index], owing ? *owed : CHUNK_BYTES) && !owing)
        return false;
    if (chunk.size && !command->exit_sent)
        peer_send(peer, index ? WIRE_STDERR : WIRE_STDOUT, buffer_front(&chunk), chunk.size, NULL, 0);
    if (owing) /* If it is gone, another reader in the sandbox has taken it. */
        *owed = chunk.size ? *owed - chunk.size : 0;
    buffer_clear(&chunk);
    return true;
}

bool command_advance(Command *command, Peer *peer)
{
    bool progress = advance_input(command, peer);
    for (int i = 0; i < 2; i++)
        progress |= advance_output(command, peer, i);
    if (command->child.pid || command->exit_sent || command->owed[0] || command->owed[1])
        return progress;
    peer_send(peer, WIRE_EXIT, &command->child.exit, sizeof(WireExit), NULL, 0);
    command->exit_sent = true;
    return true;
}

bool command_note_exit(Command *command, pid_t pid, int wait_status)
{
    if (!child_note_exit(&command->child, pid, wait_status))
        return false;
    for (int i = 0; i < 2; i++) {
        int waiting = 0;
        if (command->outputs[i] >= 0 && ioctl(command->outputs[i], FIONREAD, &waiting) == 0)
            command->owed[i] = waiting;
    }
    return true;
}

bool command_is_over(const Command *command)
{
    return command->exit_sent && !command->unwritten.size && command->outputs[0] < 0 &&
           command->outputs[1] < 0;
}
