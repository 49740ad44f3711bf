/* The RPCs that list regions, and move a runner between them. */
#include "proto/limits.h"
#include "scheduler/regions/departure.h"
#include "scheduler/regions/remote_regions.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/tenants/access.h"

API_HANDLER(api_move_runner)
{
    const Api__MoveRunnerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    api_note_words(call, request->force ? "by force to" : "to", &request->to_region, 1);
    g_autoptr(RunnerView) before = handle ? runner_peek(handle, error) : NULL;
    if (before)
        api_note_runner(call, before->runner);
    return before && api_reply_with_runner(call, context, departure_request(handle, request, error));
}

typedef struct {
    const SchedulerContext *context;
    Api__Region **others;
    Arena *arena;
} Survey;

static gboolean survey_one(void *arg, size_t index, GError **error)
{
    const Survey *survey = arg;
    RemoteRegion *peer = remote_regions_at(survey->context, index);
    g_autoptr(GError) silence = NULL;
    if (!remote_region_probe(peer, remote_region_timeout_ms(peer), &silence))
        survey->others[index]->problem = arena_strdup(survey->arena, silence->message);
    return TRUE;
}

static gboolean list_regions(RpcCall *call, const SchedulerContext *context)
{
    Api__ListRegionsResponse response = API__LIST_REGIONS_RESPONSE__INIT;
    const Api__ListRegionsRequest *request = rpc_request(call);
    size_t others = request->only_local ? 0 : remote_regions_count(context);
    for (size_t i = 0; i <= others; i++) {
        Api__Region *item = message_new(rpc_arena(call), &api__region__descriptor);
        item->name =
            i ? (char *)remote_region_name(remote_regions_at(context, i - 1)) : context->config->region;
        item->is_local = !i;
        item->is_closed = !access_allows_region(context->access, rpc_caller(call), item->name);
        message_append(rpc_arena(call), &response, regions, item);
    }
    g_autoptr(GError) ignored = NULL;
    parallel_for(others, LIMIT_REGIONS, survey_one,
                 &(Survey){ .context = context, .others = response.regions + 1, .arena = rpc_arena(call) },
                 &ignored);
    return rpc_reply(call, &response);
}

API_HANDLER(api_list_regions)
{
    return list_regions(call, context);
}
