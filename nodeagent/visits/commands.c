/* The commands that a sandbox has, with its services. */
#include "nodeagent/visits/visit.h"
#include "proto/limits.h"

#define ASK_MS 1000
/* Those that init may have. With their titles cut, they fit one message. */
#define LIMIT_LISTED (WIRE_RUNNING_COMMANDS + WIRE_ENDED_COMMANDS + LIMIT_SERVICES)

gboolean services_start(const char *folder, const Stored__Assignment *assignment, const Cgroups *cgroups,
                        GError **error)
{
    for (size_t i = 0; i < assignment->spec->n_services; i++) {
        const Api__Service *service = assignment->spec->services[i];
        g_autofree char *id = g_strdup_printf(SERVICE_PREFIX "%zu", i + 1);
        Api__ExecStart start = invocation_of(service->command, service->n_command, 0);
        start.id = id;
        start.detached = TRUE;
        /* Nothing waits for the answer, as the sandbox may be frozen. */
        g_autoptr(Link) link = link_open(folder, error);
        if (!link ||
            !invocation_send(link, WIRE_RUN_COMMAND, WIRE_SERVICE, &start, assignment, cgroups, error))
            return FALSE;
    }
    return TRUE;
}

/* FALSE with no error after the last. */
static gboolean receive_command(Link *link, int64_t deadline, WireCommand *command, Binary *title,
                                GError **error)
{
    LinkFrame frame;
    if (!link_receive(link, deadline, &frame, error) || frame.type == WIRE_END ||
        !link_unpack(&frame, WIRE_COMMAND, command, sizeof *command, error))
        return FALSE;
    *title = (Binary){ MIN(frame.body.len - sizeof *command, WIRE_TITLE_BYTES),
                       frame.body.data + sizeof *command };
    return TRUE;
}

gboolean commands_are_running(const char *folder)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Link) link = link_ask(folder, WIRE_LIST_COMMANDS, NO_BINARY, &error);
    int64_t deadline = deadline_in(ASK_MS);
    WireCommand command;
    Binary title;
    for (size_t i = 0; link && i <= LIMIT_LISTED && receive_command(link, deadline, &command, &title, &error);
         i++)
        if (!command.has_ended && !(command.flags & WIRE_SERVICE))
            return TRUE;
    return error && !error_is(error, ERR_ABORTED);
}

static char *take_text(const void *data, size_t size, Arena *arena)
{
    g_autofree char *text = g_strndup(data, size);
    return arena_take(arena, g_utf8_make_valid(text, -1));
}

static Api__Command *describe(const Visit *visit, const WireCommand *wire, Binary title, Arena *arena)
{
    Api__Command *command = message_new(arena, &api__command__descriptor);
    command->id = take_text(wire->id, sizeof wire->id, arena);
    for (size_t at = 0; at < title.len; at += strnlen((char *)title.data + at, title.len - at) + 1)
        message_append(arena, command, command, take_text(title.data + at, title.len - at, arena));
    command->start_time_us = wire->start_time_us;
    command->detached = (wire->flags & WIRE_DETACHED) != 0;
    command->service = (wire->flags & WIRE_SERVICE) != 0;
    command->first_offset = wire->first_offset;
    command->end_offset = wire->end_offset;
    if (wire->has_ended) {
        Api__ExecExit exit = exit_convert(wire->exit, FALSE, visit->assignment, visit->cgroups);
        command->exit = message_clone(arena, &exit);
    }
    return command;
}

VISIT_HANDLER(visit_list_commands)
{
    Arena *arena = rpc_arena(visit->call);
    g_autoptr(Link) link = link_ask(visit->folder, WIRE_LIST_COMMANDS, NO_BINARY, error);
    Api__Command **slots = arena_array(arena, Api__Command *, LIMIT_LISTED);
    Api__ListCommandsResponse response = API__LIST_COMMANDS_RESPONSE__INIT;
    WireCommand command;
    Binary title;
    while (link && response.n_commands < LIMIT_LISTED &&
           receive_command(link, FOREVER, &command, &title, error))
        slots[LIMIT_LISTED - ++response.n_commands] =
            describe(visit, &command, title, arena); /* Newest first. */
    response.commands = slots + LIMIT_LISTED - response.n_commands;
    return !*error && visit_reply(visit, &response);
}
