#include "nodeagent/init/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "nodeagent/init/command.h"
#include "nodeagent/init/events.h"
#include "nodeagent/init/shepherd.h"

#define RESULTS 16

/* Newest first. */
static Command *commands;

static bool is_listed(const Command *command)
{
    return *command->run.id && (command->run.flags & WIRE_DETACHED || !command_has_ended(command));
}

static Command *find(const char *id)
{
    Command *command = commands;
    while (command && !(is_listed(command) && strcmp(command->run.id, id) == 0))
        command = command->next;
    return command;
}

static Command *find_or_refuse(Peer *peer, const char *id)
{
    Command *command = find(id);
    if (!command)
        peer_refuse(peer, ENOENT, "there is no command \"%s\"", id);
    return command;
}

static size_t count_busy(void)
{
    size_t count = 0;
    for (const Command *command = commands; command; command = command->next)
        count += !command_is_over(command);
    return count;
}

/* Cuts the generation off the id of WIRE_RESTART_SERVICE, and returns it. */
static unsigned long take_generation(char *id)
{
    char *dot = strrchr(id, '.');
    if (!dot)
        return 0;
    *dot = '\0';
    return strtoul(dot + 1, NULL, 10);
}

/* A command that has no id is forgotten as soon as it is over. */
static void retire(Command *service)
{
    child_kill_in(&service->child, 0, WIRE_KILLED_ON_REQUEST);
    *service->run.id = '\0';
    service->run.flags &= ~WIRE_SERVICE;
}

bool commands_start(Peer *peer, const Frame *request)
{
    Program program = program_read(request);
    unsigned long generation = request->type == WIRE_RESTART_SERVICE ? take_generation(program.run.id) : 0;
    Command *command = NULL, *namesake = find(program.run.id);
    spools_set_budget(program.run.spool_bytes);
    if (namesake && namesake->generation >= generation)
        peer_refuse(peer, EEXIST, "there is a command \"%s\" already", program.run.id);
    else if (count_busy() >= WIRE_RUNNING_COMMANDS)
        peer_refuse(peer, EAGAIN, "the runner has its limit of %d commands", WIRE_RUNNING_COMMANDS);
    else if (!(command = command_start(&program)))
        child_refuse(peer);
    if (!command)
        return false;
    if (namesake)
        retire(namesake);
    command->generation = generation;
    command->next = commands;
    commands = command;
    if (program.run.flags & WIRE_SERVICE) {
        peer_send(peer, WIRE_STARTED, &(WireStarted){ 0 }, sizeof(WireStarted), NULL, 0);
        return false;
    }
    command_attach(command, peer, request, 0);
    return true;
}

bool commands_attach(Peer *peer, const Frame *request)
{
    WireAttach attach;
    memcpy(&attach, request->body, sizeof attach);
    Command *command = find_or_refuse(peer, attach.id);
    if (!command)
        return false;
    const Spool *spool = &command->spool;
    uint64_t offset = attach.offset == WIRE_OLDEST ? spool->start : attach.offset;
    if (!(command->run.flags & WIRE_DETACHED)) {
        peer_refuse(peer, EINVAL, "command \"%s\" is not detached", attach.id);
    } else if (offset < spool->start || offset > spool->end) {
        peer_refuse(peer, EINVAL, "of the output of \"%s\", offsets %" PRIu64 " to %" PRIu64 " are kept",
                    attach.id, spool->start, spool->end);
    } else {
        command_attach(command, peer, request, offset);
        return true;
    }
    return false;
}

void commands_signal(Peer *peer, const Frame *request)
{
    WireSignal order;
    memcpy(&order, request->body, sizeof order);
    Command *command = find_or_refuse(peer, order.id);
    if (command && order.signal == SIGKILL)
        child_kill_in(&command->child, 0, WIRE_KILLED_ON_REQUEST);
    else if (command && command->child.pid)
        shepherd_order(command->child.pid, order.signal);
    if (command)
        peer_send(peer, WIRE_END, "", !command->child.pid, NULL, 0);
}

void commands_list(Peer *peer)
{
    for (const Command *command = commands; command; command = command->next) {
        WireCommand about = { "",
                              command->start_time_us,
                              command->spool.start,
                              command->spool.end,
                              command->run.flags,
                              !command->child.pid,
                              command->child.exit };
        memcpy(about.id, command->run.id, sizeof about.id);
        if (is_listed(command))
            peer_send(peer, WIRE_COMMAND, &about, sizeof about, buffer_front(&command->title),
                      command->title.size);
    }
    peer_send(peer, WIRE_END, NULL, 0, NULL, 0);
}

void commands_list_failures(Peer *peer)
{
    for (const Command *command = commands; command; command = command->next)
        failures_send(&command->failures, command->run.id, peer);
    peer_send(peer, WIRE_END, NULL, 0, NULL, 0);
}

/* The last byte that is queued is the last of the text. */
static void end_line(Peer *peer)
{
    if (peer->out.size && buffer_front(&peer->out)[peer->out.size - 1] != '\n')
        peer_send(peer, WIRE_STDOUT, "\n", 1, NULL, 0);
}

static void send_result(const Command *command, Peer *peer)
{
    const Spool *spool = &command->spool;
    char heading[2 * WIRE_ID_BYTES];
    snprintf(heading, sizeof heading, "--- command %s, status %d ---\n", command->run.id,
             shell_status(command->child.exit.wait_status));
    peer_send(peer, WIRE_STDOUT, heading, strlen(heading), NULL, 0);
    for (uint64_t at = spool->end - MIN(spool->end - spool->start, WIRE_OUTPUT_BYTES); at < spool->end;)
        at = spool_send(spool, at, peer);
    end_line(peer);
}

void commands_send_results(Peer *peer)
{
    const Command *latest[RESULTS];
    size_t count = 0;
    for (const Command *command = commands; command && count < RESULTS; command = command->next)
        if (command->run.flags & WIRE_DETACHED && command_has_ended(command))
            latest[count++] = command;
    if (count)
        end_line(peer);
    while (count)
        send_result(latest[--count], peer);
}

/* A service is remembered for good, so that no later agent starts it again. */
int64_t commands_advance(void)
{
    int64_t next_ms = NEVER;
    size_t ended = 0;
    for (Command **link = &commands, *command; (command = *link);) {
        int64_t due_ms = command_advance(command);
        if (command_is_over(command) && !(command->run.flags & WIRE_SERVICE) &&
            (!is_listed(command) || ++ended > WIRE_ENDED_COMMANDS)) {
            *link = command->next;
            command_free(command);
        } else {
            next_ms = MIN(next_ms, due_ms);
            link = &command->next;
        }
    }
    return next_ms;
}

void commands_note_exit(pid_t pid, int wait_status)
{
    for (Command *command = commands; command; command = command->next)
        command_note_exit(command, pid, wait_status);
}

void commands_note_report(pid_t shepherd, int wait_status)
{
    for (Command *command = commands; command; command = command->next) {
        if (command->run.flags & WIRE_SERVICE && command->child.pid && command->child.pid == shepherd) {
            failures_note(&command->failures, wait_status);
            command->due = true;
        }
    }
}
