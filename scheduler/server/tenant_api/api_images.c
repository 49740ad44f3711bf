/* The RPCs that import, list and delete images. */
#include "proto/limits.h"
#include "scheduler/core/spec.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/storage/image_import.h"

typedef struct {
    RpcCall *call;
    const Api__ImportImageRequest *first;
    Arena *arena; /* Of the last request. */
} Upload;

static gboolean receive_data(void *arg, Binary *data, gboolean *is_last, GError **error)
{
    Upload *upload = arg;
    arena_free(upload->arena);
    upload->arena = arena_new();
    const Api__ImportImageRequest *request = upload->first
                                                 ? g_steal_pointer(&upload->first)
                                                 : api_receive_promptly(upload->call, upload->arena, error);
    if (!request)
        return !*error && fail(error, ERR_INVALID, "the requests have stopped before one with `end`");
    *data = request->data;
    *is_last = request->end;
    return TRUE;
}

API_HANDLER(api_import_image)
{
    const Api__ImportImageRequest *first = api_call_context(call)->request;
    api_note_target(call, first->name, "");
    api_note_words(call, "from", &first->source, *first->source != '\0');
    Api__Image image = API__IMAGE__INIT;
    image.name = first->name;
    image.source = first->source;
    image.settings =
        first->settings ? first->settings : message_new(rpc_arena(call), &api__image_settings__descriptor);
    Upload upload = { .call = call, .first = first, .arena = arena_new() };
    gboolean ok =
        image_check_own_name(image.name, error) && spec_check_image(&image, error) &&
        image_import(context, rpc_caller(call), &image, receive_data, &upload, rpc_arena(call), error);
    arena_free(upload.arena);
    return ok && rpc_reply(call, &image);
}

/* The built-in image comes first. */
API_HANDLER(api_list_images)
{
    const Api__ListImagesRequest *request = rpc_request(call);
    Api__ListImagesResponse response = API__LIST_IMAGES_RESPONSE__INIT;
    Api__Image host = API__IMAGE__INIT;
    host.name = HOST_IMAGE;
    host.source = "the node's /usr";
    if (!*request->page_token)
        message_append(rpc_arena(call), &response, images, &host);
    uint32_t room = api_page_size(request->page_size) - response.n_images;
    Listing listing = { .next_token = TOKEN_AFTER_BUILT_IN };
    if (room && !api_list(call, context, KEYS_IMAGES, &stored__image__descriptor, room, request->page_token,
                          &listing, error))
        return FALSE;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++)
        message_append(rpc_arena(call), &response, images, ((Stored__Image *)listing.records[i])->image);
    return rpc_reply(call, &response);
}

API_HANDLER(api_delete_image)
{
    const Api__DeleteImageRequest *request = rpc_request(call);
    api_note_target(call, request->name, "");
    return image_delete(context, rpc_caller(call), request->name, error) &&
           rpc_reply(call, &(Api__DeleteImageResponse)API__DELETE_IMAGE_RESPONSE__INIT);
}
