/* Reads the list of commands that a sandbox's init has. */
#include "nodeagent/calls/call.h"

#define ASK_MS 1000

WireCommand *commands_receive(Link *link, int64_t deadline, WireCommand *command, Binary *title,
                              GError **error)
{
    LinkFrame frame;
    if (!link_receive(link, deadline, &frame, error) || frame.type == WIRE_END ||
        !link_unpack(&frame, WIRE_COMMAND, command, sizeof *command, error))
        return NULL;
    *title = (Binary){ MIN(frame.body.len - sizeof *command, WIRE_TITLE_BYTES),
                       frame.body.data + sizeof *command };
    return command;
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
