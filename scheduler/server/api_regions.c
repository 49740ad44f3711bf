/* The calls that are about more than one region. */
#include "proto/limits.h"
#include "scheduler/regions/departure.h"
#include "scheduler/server/api.h"
#include "scheduler/server/router.h"
#include "scheduler/state/access.h"

API_HANDLER(api_move_runner)
{
    const Api__MoveRunnerRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    api_note_words(call, request->force ? "by force to" : "to", &request->to_region, 1);
    g_autoptr(View) before = entry ? entry_peek(entry, error) : NULL;
    if (before)
        api_note_runner(call, before->runner);
    return before && api_reply_with_runner(call, region, departure_request(entry, request, error));
}

typedef struct {
    const Region *region;
    Api__Region **others;
    Arena *arena;
} Survey;

static gboolean survey_one(void *arg, size_t index, GError **error)
{
    const Survey *survey = arg;
    Peer *peer = peers_at(survey->region, index);
    g_autoptr(GError) silence = NULL;
    if (!peer_probe(peer, peer_patience_ms(peer), &silence))
        survey->others[index]->problem = arena_strdup(survey->arena, silence->message);
    return TRUE;
}

static gboolean list_regions(RpcCall *call, const Region *region)
{
    Api__ListRegionsResponse response = API__LIST_REGIONS_RESPONSE__INIT;
    const Api__ListRegionsRequest *request = rpc_request(call);
    size_t others = request->only_local ? 0 : peers_count(region);
    for (size_t i = 0; i <= others; i++) {
        Api__Region *item = message_new(rpc_arena(call), &api__region__descriptor);
        item->name = i ? (char *)peer_name(peers_at(region, i - 1)) : region->config->region;
        item->is_local = !i;
        item->is_closed = !access_check_region(region->access, rpc_caller(call), item->name, NULL);
        message_append(rpc_arena(call), &response, regions, item);
    }
    parallel_for(others, LIMIT_REGIONS, survey_one,
                 &(Survey){ region, response.regions + 1, rpc_arena(call) }, NULL);
    return rpc_reply(call, &response);
}

API_HANDLER(api_list_regions)
{
    return list_regions(call, region);
}

/* The first in the order of names that comes after this one, or NULL. */
static const char *region_after(const Region *region, const char *name)
{
    const char *next = strcmp(region->config->region, name) > 0 ? region->config->region : NULL;
    for (size_t i = 0; i < peers_count(region); i++) {
        const char *other = peer_name(peers_at(region, i));
        if (strcmp(other, name) > 0 && (!next || strcmp(other, next) < 0))
            next = other;
    }
    return next;
}

/* A page is of one region, and its token is REGION/TOKEN, so that any scheduler can go on from it. A tenant's
 * runners are listed even where it is no longer allowed. */
static gboolean list_everywhere(RpcCall *call, const Region *region, Api__ListRunnersRequest request,
                                GError **error)
{
    Arena *arena = rpc_arena(call);
    char *token = request.page_token, *slash = strchr(token, '/');
    request.region =
        slash ? arena_printf(arena, "%.*s", (int)(slash - token), token) : (char *)region_after(region, "");
    request.page_token = slash ? slash + 1 : token;
    Api__ListRunnersResponse own = API__LIST_RUNNERS_RESPONSE__INIT, *page = &own;
    if (g_str_equal(request.region, region->config->region)) {
        if (!api_list_own_runners(call, region, &request, page, error))
            return FALSE;
    } else {
        Peer *peer = peers_find(region, request.region, error);
        page = peer ? router_ask(call, peer, "ListRunners", &request, error) : NULL;
        if (!page && !error_is_transient(*error))
            return FALSE;
        if (!page)
            message_append(arena, &own, unanswered_regions, request.region);
        page = page ? page : &own;
        g_clear_error(error);
    }
    const char *next = *page->next_page_token ? request.region : region_after(region, request.region);
    page->next_page_token = next ? arena_printf(arena, "%s/%s", next, page->next_page_token) : "";
    return rpc_reply(call, page);
}

API_HANDLER(api_list_runners)
{
    const Api__ListRunnersRequest *request = rpc_request(call);
    Api__ListRunnersResponse response = API__LIST_RUNNERS_RESPONSE__INIT;
    if (peers_count(region) && !*request->region)
        return list_everywhere(call, region, *request, error);
    return api_list_own_runners(call, region, request, &response, error) && rpc_reply(call, &response);
}
