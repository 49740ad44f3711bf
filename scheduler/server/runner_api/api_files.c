/* The RPCs for files in a sandbox. They are checked here, and relayed to the runner's node. */
#include "common/file_parts/file_parts.h"
#include "scheduler/core/spec.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/relay.h"

static gboolean accept_path(RpcCall *call, const char *label, Binary binary, GError **error)
{
    char *path = path_from_binary(binary, rpc_arena(call), error);
    if (!path || !*path)
        return path && fail(error, ERR_INVALID, "the path is empty");
    api_note_words(call, label, &path, 1);
    return TRUE;
}

static gboolean accept_place(RpcCall *call, char *user, Binary path, GError **error)
{
    if (!spec_check_user(user, error) || !accept_path(call, NULL, path, error))
        return FALSE;
    api_note_words(call, "as", &user, *user != '\0');
    return TRUE;
}

API_HANDLER(api_read_file)
{
    const Api__ReadFileRequest *request = rpc_request(call);
    return accept_place(call, request->user, request->path, error) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = request->name,
                                       .first = request,
                                       .response_type = &api__read_file_response__descriptor },
                      error);
}

API_HANDLER(api_write_file)
{
    const Api__WriteFileRequest *first = api_call_context(call)->request;
    return accept_place(call, first->user, first->path, error) &&
           (!first->name_in_folder.len || accept_path(call, "of", first->name_in_folder, error)) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = first->name,
                                       .first = first,
                                       .response_type = &api__write_file_response__descriptor,
                                       .has_more_requests = TRUE },
                      error);
}

API_HANDLER(api_stat_file)
{
    const Api__StatFileRequest *request = rpc_request(call);
    return accept_place(call, request->user, request->path, error) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = request->name,
                                       .first = request,
                                       .response_type = &api__file_info__descriptor },
                      error);
}

API_HANDLER(api_list_files)
{
    const Api__ListFilesRequest *request = rpc_request(call);
    return accept_place(call, request->user, request->path, error) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = request->name,
                                       .first = request,
                                       .response_type = &api__list_files_response__descriptor },
                      error);
}

API_HANDLER(api_make_folder)
{
    const Api__MakeFolderRequest *request = rpc_request(call);
    return accept_place(call, request->user, request->path, error) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = request->name,
                                       .first = request,
                                       .response_type = &api__make_folder_response__descriptor },
                      error);
}

API_HANDLER(api_rename_file)
{
    const Api__RenameFileRequest *request = rpc_request(call);
    return accept_place(call, request->user, request->path, error) &&
           accept_path(call, "to", request->new_path, error) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = request->name,
                                       .first = request,
                                       .response_type = &api__rename_file_response__descriptor },
                      error);
}

API_HANDLER(api_remove_file)
{
    const Api__RemoveFileRequest *request = rpc_request(call);
    return accept_place(call, request->user, request->path, error) &&
           relay_call(call, context,
                      &(RelayOptions){ .name = request->name,
                                       .first = request,
                                       .response_type = &api__remove_file_response__descriptor },
                      error);
}
