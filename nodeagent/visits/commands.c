/* The commands that a sandbox has, with its services. */
#include "nodeagent/visits/visit.h"
#include "proto/limits.h"

#define ASK_MS 1000

gboolean commands_receive(Link *link, int64_t deadline, WireCommand *command, Binary *title, GError **error)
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
    for (size_t i = 0;
         link && i <= LIMIT_LISTED_COMMANDS && commands_receive(link, deadline, &command, &title, &error);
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

/* The init of the first release refuses to tell. */
static void add_failures(const Visit *visit, const Api__ListCommandsResponse *response, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Link) link = link_ask(visit->folder, WIRE_WATCH_FAILURES, NO_BINARY, &error);
    Api__ServiceFailure **failures = link ? services_receive_failures(link, arena, &error) : NULL;
    for (size_t i = 0; failures && i < response->n_commands; i++) {
        Api__Command *command = response->commands[i];
        int index = command->service && !command->exit ? service_index(command->id) : -1;
        if (index >= 0)
            command->failure = g_steal_pointer(&failures[index]);
    }
}

VISIT_HANDLER(visit_list_commands)
{
    Arena *arena = rpc_arena(visit->call);
    g_autoptr(Link) link = link_ask(visit->folder, WIRE_LIST_COMMANDS, NO_BINARY, error);
    Api__Command **slots = arena_array(arena, Api__Command *, LIMIT_LISTED_COMMANDS);
    Api__ListCommandsResponse response = API__LIST_COMMANDS_RESPONSE__INIT;
    WireCommand command;
    Binary title;
    while (link && response.n_commands < LIMIT_LISTED_COMMANDS &&
           commands_receive(link, FOREVER, &command, &title, error))
        slots[LIMIT_LISTED_COMMANDS - ++response.n_commands] =
            describe(visit, &command, title, arena); /* Newest first. */
    response.commands = slots + LIMIT_LISTED_COMMANDS - response.n_commands;
    if (!*error && visit->assignment->spec->n_services)
        add_failures(visit, &response, arena);
    return !*error && visit_reply(visit, &response);
}
