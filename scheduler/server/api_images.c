#include "proto/limits.h"
#include "scheduler/control/rebase.h"
#include "scheduler/core/spec.h"
#include "scheduler/server/api.h"
#include "scheduler/state/images.h"
#include "scheduler/storage/intake.h"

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
    const Api__ImportImageRequest *first = api_pass(call)->request;
    api_note_target(call, first->name, "");
    api_note_words(call, "from", &first->source, *first->source != '\0');
    Api__Image image = API__IMAGE__INIT;
    image.name = first->name;
    image.source = first->source;
    image.settings =
        first->settings ? first->settings : message_new(rpc_arena(call), &api__image_settings__descriptor);
    Upload upload = { call, first, arena_new() };
    gboolean ok =
        image_check_own_name(image.name, error) && spec_check_image(&image, error) &&
        intake_image(region, rpc_caller(call), &image, receive_data, &upload, rpc_arena(call), error);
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
    if (room && !api_list(call, region, KEYS_IMAGES, &stored__image__descriptor, room, request->page_token,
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
    return image_delete(region, rpc_caller(call), request->name, error) &&
           rpc_reply(call, &(Api__DeleteImageResponse)API__DELETE_IMAGE_RESPONSE__INIT);
}

API_HANDLER(api_rebase_runner)
{
    const Api__RebaseRunnerRequest *request = rpc_request(call);
    Api__RebaseRunnerResponse *response = NULL;
    api_note_words(call, "image", &request->image, 1);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    g_autoptr(View) view = entry ? rebase_runner(entry, request, &response, rpc_arena(call), error) : NULL;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    response->runner = api_describe_runner(region, view->runner, view->mailbox, rpc_arena(call));
    response->snapshot = view->runner->rebase_snapshot;
    return rpc_reply(call, response);
}
