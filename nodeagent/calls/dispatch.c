/* Finds the handler for the first message of a call. */
#include "nodeagent/calls/call.h"

static const struct {
    const MessageType *type;
    CALL_HANDLER((*handler));
} handlers[] = {
    { &api__exec_request__descriptor, call_exec },
    { &api__list_commands_request__descriptor, call_list_commands },
    { &api__kill_command_request__descriptor, call_kill_command },
    { &api__read_file_request__descriptor, call_read_file },
    { &api__write_file_request__descriptor, call_write_file },
    { &api__stat_file_request__descriptor, call_stat_file },
    { &api__list_files_request__descriptor, call_list_files },
    { &api__make_folder_request__descriptor, call_make_folder },
    { &api__rename_file_request__descriptor, call_rename_file },
    { &api__remove_file_request__descriptor, call_remove_file },
    { &api__forward_request__descriptor, call_forward },
};

gboolean call_serve(SandboxCall *call, const Cluster__VisitRequest *first, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(handlers); i++) {
        const void *request = envelope_get(first, call->type = handlers[i].type);
        if (request)
            return handlers[i].handler(call, request, error);
    }
    return fail(error, ERR_UNIMPLEMENTED, "the node is too old for this call");
}
