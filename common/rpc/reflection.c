#include "common/rpc/standard.h"
#include "grpc/reflection/v1alpha/outline.pb-c.h"
#include "grpc/reflection/v1alpha/reflection.pb-c.h"
#include "proto/descriptors.h"

typedef Reflection__ServerReflectionRequest Request;
typedef Reflection__ServerReflectionResponse Response;

/* `symbol` may also name something inside one of `symbols`, such as a method. */
static gboolean is_among(const char *symbol, const char *package, Outline__Symbol **symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = g_strconcat(package, ".", symbols[i]->name, NULL);
        if (g_str_has_prefix(symbol, name) && strchr(".", symbol[strlen(name)]))
            return TRUE;
    }
    return FALSE;
}

static gboolean file_matches(const Outline__File *file, const Request *request)
{
    if (request->message_request_case ==
        REFLECTION__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_FILE_BY_FILENAME)
        return g_str_equal(file->name, request->file_by_filename);
    if (request->message_request_case !=
        REFLECTION__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_FILE_CONTAINING_SYMBOL)
        return FALSE;
    const char *symbol = request->file_containing_symbol;
    return is_among(symbol, file->package, file->messages, file->n_messages) ||
           is_among(symbol, file->package, file->enums, file->n_enums) ||
           is_among(symbol, file->package, file->services, file->n_services);
}

static void find_file(Arena *arena, const Request *request, Response *response)
{
    g_autoptr(GError) ignored = NULL; /* The descriptors are part of this program, so they decode. */
    const Outline__FileSet *set = message_decode(arena, &outline__file_set__descriptor, proto_descriptors,
                                                 proto_descriptors_end - proto_descriptors, &ignored);
    for (Binary *file = set->files; file < set->files + set->n_files; file++) {
        if (!file_matches(message_decode(arena, &outline__file__descriptor, file->data, file->len, &ignored),
                          request))
            continue;
        response->message_response_case =
            REFLECTION__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_FILE_DESCRIPTOR_RESPONSE;
        response->file_descriptor_response =
            message_new(arena, &reflection__file_descriptor_response__descriptor);
        response->file_descriptor_response->file_descriptor_proto = file;
        response->file_descriptor_response->n_file_descriptor_proto = 1;
        return;
    }
    response->message_response_case = REFLECTION__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_ERROR_RESPONSE;
    response->error_response = message_new(arena, &reflection__error_response__descriptor);
    response->error_response->error_code = ERR_NOT_FOUND;
    response->error_response->error_message = "no such file or symbol";
}

static void list_services(Arena *arena, const RpcServerOptions *server, Response *response)
{
    const RpcService *services[] = { server->service, health_service, reflection_service };
    response->message_response_case =
        REFLECTION__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_LIST_SERVICES_RESPONSE;
    response->list_services_response = message_new(arena, &reflection__list_service_response__descriptor);
    for (size_t i = 0; i < G_N_ELEMENTS(services); i++) {
        Reflection__ServiceResponse *service = message_new(arena, &reflection__service_response__descriptor);
        service->name = (char *)services[i]->name;
        message_append(arena, response->list_services_response, service, service);
    }
}

static gboolean reflect(RpcCall *call, void *server, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        Request *request = rpc_receive(call, arena, error);
        if (!request)
            return !*error;
        Response response = REFLECTION__SERVER_REFLECTION_RESPONSE__INIT;
        response.valid_host = request->host;
        response.original_request = request;
        if (request->message_request_case ==
            REFLECTION__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_LIST_SERVICES)
            list_services(arena, server, &response);
        else
            find_file(arena, request, &response);
        if (!rpc_send(call, &response, error))
            return FALSE;
    }
}

const RpcService *const reflection_service = &reflection__server_reflection__descriptor;
const RpcRoute reflection_routes[] = { { "ServerReflectionInfo", reflect, .streamed_requests = TRUE },
                                       { NULL } };
