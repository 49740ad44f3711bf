#include "nodeagent/visits/visit.h"

static const struct {
    const MessageType *type;
    VISIT_HANDLER((*handler));
} handlers[] = {
    { &api__exec_request__descriptor, visit_exec },
    { &api__list_commands_request__descriptor, visit_list_commands },
    { &api__kill_command_request__descriptor, visit_kill_command },
    { &api__read_file_request__descriptor, visit_read_file },
    { &api__write_file_request__descriptor, visit_write_file },
    { &api__stat_file_request__descriptor, visit_stat_file },
    { &api__list_files_request__descriptor, visit_list_files },
    { &api__make_folder_request__descriptor, visit_make_folder },
    { &api__rename_file_request__descriptor, visit_rename_file },
    { &api__remove_file_request__descriptor, visit_remove_file },
    { &api__forward_request__descriptor, visit_forward },
};

gboolean visit_serve(Visit *visit, const Cluster__VisitRequest *first, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(handlers); i++) {
        const void *request = envelope_get(first, visit->type = handlers[i].type);
        if (request)
            return handlers[i].handler(visit, request, error);
    }
    return fail(error, ERR_UNIMPLEMENTED, "the node is too old for this call");
}

gboolean visit_send(const Visit *visit, const void *response, GError **error)
{
    Cluster__VisitResponse envelope = CLUSTER__VISIT_RESPONSE__INIT;
    if (response)
        envelope_put(&envelope, response);
    return rpc_send(visit->call, &envelope, error);
}

gboolean visit_reply(const Visit *visit, const void *response)
{
    Cluster__VisitResponse envelope = CLUSTER__VISIT_RESPONSE__INIT;
    envelope_put(&envelope, response);
    return rpc_reply(visit->call, &envelope);
}

void *visit_receive(const Visit *visit, Arena *arena, GError **error)
{
    const Cluster__VisitRequest *envelope = rpc_receive(visit->call, arena, error);
    void *request = envelope ? envelope_get(envelope, visit->type) : NULL;
    if (envelope && !request)
        error_set(error, ERR_INVALID, "the request is of another kind than the first");
    return request;
}
