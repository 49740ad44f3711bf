/* Serves the call that lists a sandbox's commands and services. */
#include "nodeagent/calls/call.h"
#include "proto/limits.h"

static char *take_text(const void *data, size_t size, Arena *arena)
{
    g_autofree char *text = g_strndup(data, size);
    return arena_take(arena, g_utf8_make_valid(text, -1));
}

static Api__Command *describe(const SandboxCall *call, const WireCommand *wire, Binary title, Arena *arena)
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
        Api__ExecExit exit = exit_convert(wire->exit, FALSE, call->sandbox);
        command->exit = message_clone(arena, &exit);
    }
    return command;
}

/* The init of the first release refuses to tell. */
static void add_failures(const SandboxCall *call, const Api__ListCommandsResponse *response, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Link) link = link_ask(call->folder, WIRE_WATCH_FAILURES, NO_BINARY, &error);
    Api__ServiceFailure **failures = link ? services_receive_failures(link, arena, &error) : NULL;
    for (size_t i = 0; failures && i < response->n_commands; i++) {
        Api__Command *command = response->commands[i];
        int index = command->service && !command->exit ? service_index(command->id) : -1;
        if (index >= 0)
            command->failure = g_steal_pointer(&failures[index]);
    }
}

CALL_HANDLER(call_list_commands)
{
    Arena *arena = rpc_arena(call->rpc);
    g_autoptr(Link) link = link_ask(call->folder, WIRE_LIST_COMMANDS, NO_BINARY, error);
    Api__Command **slots = arena_array(arena, Api__Command *, LIMIT_LISTED_COMMANDS);
    Api__ListCommandsResponse response = API__LIST_COMMANDS_RESPONSE__INIT;
    WireCommand command;
    Binary title;
    while (link && response.n_commands < LIMIT_LISTED_COMMANDS &&
           commands_receive(link, FOREVER, &command, &title, error))
        slots[LIMIT_LISTED_COMMANDS - ++response.n_commands] =
            describe(call, &command, title, arena); /* Newest first. */
    response.commands = slots + LIMIT_LISTED_COMMANDS - response.n_commands;
    if (!*error && call->assignment->spec->n_services)
        add_failures(call, &response, arena);
    return !*error && call_reply(call, &response);
}
