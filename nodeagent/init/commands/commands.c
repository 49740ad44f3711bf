#include "nodeagent/init/commands/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "nodeagent/init/commands/command.h"
#include "nodeagent/init/commands/supervisor.h"
#include "nodeagent/init/core/events.h"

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

static Command *find_or_refuse(Connection *connection, const char *id)
{
    Command *command = find(id);
    if (!command)
        connection_refuse(connection, ENOENT, "there is no command \"%s\"", id);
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

bool commands_start(Connection *connection, const Frame *request)
{
    Program program = program_read(request);
    unsigned long generation = request->type == WIRE_RESTART_SERVICE ? take_generation(program.run.id) : 0;
    Command *command = NULL, *namesake = find(program.run.id);
    spools_set_budget(program.run.spool_bytes);
    if (namesake && namesake->generation >= generation)
        connection_refuse(connection, EEXIST, "there is a command \"%s\" already", program.run.id);
    else if (count_busy() >= WIRE_RUNNING_COMMANDS)
        connection_refuse(connection, EAGAIN, "the runner has its limit of %d commands",
                          WIRE_RUNNING_COMMANDS);
    else if (!(command = command_start(&program)))
        child_refuse(connection);
    if (!command)
        return false;
    if (namesake)
        retire(namesake);
    command->generation = generation;
    command->next = commands;
    commands = command;
    if (program.run.flags & WIRE_SERVICE) {
        connection_send(connection, WIRE_STARTED, &(WireStarted){ 0 }, sizeof(WireStarted), NULL, 0);
        return false;
    }
    command_attach(command, connection, request, 0);
    return true;
}

bool commands_attach(Connection *connection, const Frame *request)
{
    WireAttach attach;
    memcpy(&attach, request->body, sizeof attach);
    Command *command = find_or_refuse(connection, attach.id);
    if (!command)
        return false;
    const Spool *spool = &command->spool;
    uint64_t offset = attach.offset == WIRE_OLDEST ? spool->start : attach.offset;
    if (!(command->run.flags & WIRE_DETACHED)) {
        connection_refuse(connection, EINVAL, "command \"%s\" is not detached", attach.id);
    } else if (offset < spool->start || offset > spool->end) {
        connection_refuse(connection, EINVAL,
                          "of the output of \"%s\", offsets %" PRIu64 " to %" PRIu64 " are kept", attach.id,
                          spool->start, spool->end);
    } else {
        command_attach(command, connection, request, offset);
        return true;
    }
    return false;
}

void commands_signal(Connection *connection, const Frame *request)
{
    WireSignal order;
    memcpy(&order, request->body, sizeof order);
    Command *command = find_or_refuse(connection, order.id);
    if (command && order.signal == SIGKILL)
        child_kill_in(&command->child, 0, WIRE_KILLED_ON_REQUEST);
    else if (command && command->child.pid)
        supervisor_order(command->child.pid, order.signal);
    if (command)
        connection_send(connection, WIRE_END, "", !command->child.pid, NULL, 0);
}

void commands_list(Connection *connection)
{
    for (const Command *command = commands; command; command = command->next) {
        WireCommand about = { .id = "",
                              .start_time_us = command->start_time_us,
                              .first_offset = command->spool.start,
                              .end_offset = command->spool.end,
                              .flags = command->run.flags,
                              .has_ended = !command->child.pid,
                              .exit = command->child.exit };
        memcpy(about.id, command->run.id, sizeof about.id);
        if (is_listed(command))
            connection_send(connection, WIRE_COMMAND, &about, sizeof about, buffer_front(&command->title),
                            command->title.size);
    }
    connection_send(connection, WIRE_END, NULL, 0, NULL, 0);
}

void commands_list_failures(Connection *connection)
{
    for (const Command *command = commands; command; command = command->next)
        failures_send(&command->failures, command->run.id, connection);
    connection_send(connection, WIRE_END, NULL, 0, NULL, 0);
}

/* The last byte that is queued is the last of the text. */
static void end_line(Connection *connection)
{
    if (connection->out.size && buffer_front(&connection->out)[connection->out.size - 1] != '\n')
        connection_send(connection, WIRE_STDOUT, "\n", 1, NULL, 0);
}

static void send_result(const Command *command, Connection *connection)
{
    const Spool *spool = &command->spool;
    char heading[2 * WIRE_ID_BYTES];
    snprintf(heading, sizeof heading, "--- command %s, status %d ---\n", command->run.id,
             shell_status(command->child.exit.wait_status));
    connection_send(connection, WIRE_STDOUT, heading, strlen(heading), NULL, 0);
    for (uint64_t at = spool->end - MIN(spool->end - spool->start, WIRE_OUTPUT_BYTES); at < spool->end;)
        at = spool_send(spool, at, connection);
    end_line(connection);
}

void commands_send_results(Connection *connection)
{
    const Command *latest[RESULTS];
    size_t count = 0;
    for (const Command *command = commands; command && count < RESULTS; command = command->next)
        if (command->run.flags & WIRE_DETACHED && command_has_ended(command))
            latest[count++] = command;
    if (count)
        end_line(connection);
    while (count)
        send_result(latest[--count], connection);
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

void commands_note_report(pid_t supervisor, int wait_status)
{
    for (Command *command = commands; command; command = command->next) {
        if (command->run.flags & WIRE_SERVICE && command->child.pid && command->child.pid == supervisor) {
            failures_note(&command->failures, wait_status);
            command->due = true;
        }
    }
}
