/* The RPCs that create, show, list, wake, hibernate, fork, rewind, rebase and delete runners. */
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/requests/create.h"
#include "scheduler/control/requests/deadline.h"
#include "scheduler/control/requests/fork.h"
#include "scheduler/control/requests/rebase.h"
#include "scheduler/control/requests/rewind.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/regions/replication.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/router.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/cluster/fleet.h"

#define USE_TIMEOUT_MS 1000

static char *describe_problem(const SchedulerContext *context, const Stored__Runner *record,
                              const Stored__Mailbox *mailbox, Arena *arena)
{
    Api__NodeState node = fleet_node(context->fleet, record->node).state;
    if (lifecycle_is_live(record) && node != NODE_READY)
        return arena_printf(arena, "node %s is %s", record->node,
                            enum_word(&api__node_state__descriptor, node));
    if (*record->node_problem)
        return record->node_problem;
    if (!*record->problem && mailbox && *mailbox->last_exit && lifecycle_is_live(record))
        return arena_printf(arena, "its process was restarted: %s", mailbox->last_exit);
    return record->problem;
}

Api__Runner *api_describe_runner(const SchedulerContext *context, const Stored__Runner *record,
                                 const Stored__Mailbox *mailbox, Arena *arena)
{
    Api__Runner *runner = message_new(arena, &api__runner__descriptor);
    runner->name = record->name;
    runner->id = record->id;
    runner->state = record->state == STATE_RUNNING && record->frozen ? API__RUNNER_STATE__RUNNER_STATE_FROZEN
                                                                     : record->state;
    runner->node = record->node;
    runner->region = context->config->region;
    runner->epoch = record->epoch;
    runner->code = record->spec->code;
    runner->next_code = record->swap ? record->swap->release->spec->code : "";
    runner->swap_problem = record->swap_problem;
    runner->pinned = record->pinned;
    runner->ephemeral = record->spec->ephemeral;
    runner->expire_time_us = record->expire_time_us;
    runner->next_region = record->move ? record->move->region : "";
    runner->move_problem = record->move_problem;
    runner->ended_processes = record->ended_processes;
    runner->n_ended_processes = record->n_ended_processes;
    runner->undo_snapshot = record->last_undo_snapshot;
    runner->image = image_name(record->image);
    runner->image_digest = image_digest(record->image);
    runner->resources = record->spec->resources;
    runner->template_ = record->spec->name;
    runner->owner = record->owner;
    runner->create_time_us = record->create_time_us;
    runner->problem = describe_problem(context, record, mailbox, arena);
    runner->log_seq = mailbox ? mailbox->last_seq : 0;
    runner->pending_inputs = mailbox ? mailbox_pending(mailbox) : 0;
    if (mailbox)
        runner->stored_bytes =
            mailbox->archived_bytes +
            (record->snapshot && record->snapshot->ref ? record->snapshot->ref->stored_bytes : 0);
    for (size_t i = 0; i < record->n_labels; i++) {
        Api__Runner__LabelsEntry *label = message_new(arena, &api__runner__labels_entry__descriptor);
        label->key = record->labels[i]->key;
        label->value = record->labels[i]->value;
        message_append(arena, runner, labels, label);
    }
    return runner;
}

gboolean api_reply_with_runner(RpcCall *call, const SchedulerContext *context, RunnerView *taken)
{
    g_autoptr(RunnerView) view = taken;
    if (view)
        api_note_runner(call, view->runner);
    return view &&
           rpc_reply(call, api_describe_runner(context, view->runner, view->mailbox, rpc_arena(call)));
}

/* A request that is repeated returns the runner of the first, which may have come from another token. */
static gboolean reply_with_new_runner(RpcCall *call, const SchedulerContext *context, const char *owner,
                                      RunnerView *taken, GError **error)
{
    g_autoptr(RunnerView) view = taken;
    const Api__Token *token = api_token(call);
    if (view && !rights_see(token, view->runner) &&
        !(g_str_equal(view->runner->creator, token->id) && g_str_equal(view->runner->owner, owner)))
        return fail(error, ERR_EXISTS, "runner \"%s\" exists already; choose another name",
                    view->runner->name);
    return api_reply_with_runner(call, context, g_steal_pointer(&view));
}

API_HANDLER(api_create_runner)
{
    Api__CreateRunnerInstanceRequest *request = rpc_request(call);
    const Api__Token *token = api_token(call);
    g_autoptr(RunnerHandle) handle = api_open_name_unscoped(call, context, request->name, error);
    if (!handle || !rights_resolve_owner(token, &request->owner, error))
        return FALSE;
    if (!rights_have_template(token, *request->template_ ? request->template_ : DEFAULT_TEMPLATE))
        return fail(error, ERR_DENIED, "the token is bound to other templates");
    /* The template or its image may still be on the way from the region that has forwarded the call. */
    RemoteRegion *origin = remote_regions_lookup(context, api_call_context(call)->caller.region);
    if (origin && !replication_fetch(context, origin, "", error))
        return FALSE;
    CreateOptions options = {
        .idempotency_key = request->idempotency_key,
        .node = request->node,
        .creator = token->id,
        .fill = runner_fill_from_template,
        .arg = request,
    };
    return reply_with_new_runner(call, context, request->owner, runner_create(handle, &options, error),
                                 error);
}

API_HANDLER(api_delete_runner)
{
    const Api__DeleteRunnerInstanceRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(GError) ignored = NULL;
    g_autoptr(RunnerView) before = handle ? runner_peek(handle, &ignored) : NULL;
    if (before && (!*request->id || g_str_equal(request->id, before->runner->id)))
        api_note_runner(call, before->runner);
    return handle && runner_delete(handle, request->id, error) &&
           rpc_reply(call, &(Api__DeleteRunnerInstanceResponse)API__DELETE_RUNNER_INSTANCE_RESPONSE__INIT);
}

API_HANDLER(api_get_runner)
{
    const Api__GetRunnerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view = handle ? runner_read(handle, error) : NULL;
    if (!view)
        return FALSE;
    Arena *arena = rpc_arena(call);
    Api__Runner *runner = api_describe_runner(context, view->runner, view->mailbox, arena);
    g_autoptr(GError) silence = NULL;
    if (request->with_use && view->runner->state == STATE_RUNNING)
        runner->use = fleet_call(handle->context->fleet, view->runner->node, "GetUse",
                                 instance_of(view->runner, arena), USE_TIMEOUT_MS, arena, &silence);
    return rpc_reply(call, runner);
}

API_HANDLER(api_hibernate_runner)
{
    const Api__HibernateRunnerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    const Stored__TurnDeadline *deadline_terms =
        handle ? deadline_terms_new(request->force, request->deadline_ms, rpc_arena(call), error) : NULL;
    return deadline_terms &&
           api_reply_with_runner(call, context, runner_hibernate(handle, deadline_terms, error));
}

API_HANDLER(api_wake_runner)
{
    const Api__WakeRunnerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && api_reply_with_runner(call, context, runner_thaw(handle, request->node, error));
}

API_HANDLER(api_fork_runner)
{
    Api__ForkRunnerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) parent = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerHandle) handle =
        parent ? api_open_name_unscoped(call, context, request->new_name, error) : NULL;
    api_note_words(call, "from", &request->name, 1);
    return handle && rights_resolve_owner(api_token(call), &request->owner, error) &&
           reply_with_new_runner(call, context, request->owner, runner_fork(parent, handle, request, error),
                                 error);
}

API_HANDLER(api_rewind_runner)
{
    const Api__RewindRunnerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    api_note_number(call, "snapshot", request->snapshot);
    return handle && api_reply_with_runner(call, context, runner_rewind(handle, request, error));
}

static gboolean has_label(const Stored__Runner *runner, const char *key, const char *value)
{
    for (size_t i = 0; i < runner->n_labels; i++)
        if (g_str_equal(runner->labels[i]->key, key) && g_str_equal(runner->labels[i]->value, value))
            return TRUE;
    return FALSE;
}

static gboolean matches(const Stored__Runner *runner, const Api__ListRunnersRequest *request)
{
    for (size_t i = 0; i < request->n_labels; i++)
        if (!has_label(runner, request->labels[i]->key, request->labels[i]->value))
            return FALSE;
    return !*request->node || g_str_equal(runner->node, request->node);
}

/* Lists one page of the runners of this region. */
static gboolean list_local_runners(RpcCall *call, const SchedulerContext *context,
                                   const Api__ListRunnersRequest *request, Api__ListRunnersResponse *response,
                                   GError **error)
{
    Listing listing;
    /* Whatever is on a node is active, and the active are few. */
    if (!api_list(call, context, *request->node ? KEYS_ACTIVE : KEYS_RUNNERS, &stored__runner__descriptor,
                  request->page_size, request->page_token, &listing, error))
        return FALSE;
    response->next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++) {
        const Stored__Runner *runner = listing.records[i];
        if (matches(runner, request) && rights_see(api_token(call), runner) && !lifecycle_is_incoming(runner))
            message_append(rpc_arena(call), response, runners,
                           api_describe_runner(context, runner, NULL, rpc_arena(call)));
    }
    return TRUE;
}

/* The region that follows `name` in the order of names, or NULL. */
static const char *region_after(const SchedulerContext *context, const char *name)
{
    const char *next = strcmp(context->config->region, name) > 0 ? context->config->region : NULL;
    for (size_t i = 0; i < remote_regions_count(context); i++) {
        const char *other = remote_region_name(remote_regions_at(context, i));
        if (strcmp(other, name) > 0 && (!next || strcmp(other, next) < 0))
            next = other;
    }
    return next;
}

/* A page is of one region, and its token is REGION/TOKEN, so that any scheduler can go on from it. A tenant's
 * runners are listed even where it is no longer allowed. */
static gboolean list_everywhere(RpcCall *call, const SchedulerContext *context,
                                Api__ListRunnersRequest request, GError **error)
{
    Arena *arena = rpc_arena(call);
    char *token = request.page_token, *slash = strchr(token, '/');
    request.region =
        slash ? arena_printf(arena, "%.*s", (int)(slash - token), token) : (char *)region_after(context, "");
    request.page_token = slash ? slash + 1 : token;
    Api__ListRunnersResponse own = API__LIST_RUNNERS_RESPONSE__INIT, *page = &own;
    if (g_str_equal(request.region, context->config->region)) {
        if (!list_local_runners(call, context, &request, page, error))
            return FALSE;
    } else {
        RemoteRegion *peer = remote_regions_find(context, request.region, error);
        page = peer ? router_ask(call, peer, "ListRunners", &request, error) : NULL;
        if (!page && !error_is_transient(*error))
            return FALSE;
        if (!page)
            message_append(arena, &own, unanswered_regions, request.region);
        page = page ? page : &own;
        g_clear_error(error);
    }
    const char *next = *page->next_page_token ? request.region : region_after(context, request.region);
    page->next_page_token = next ? arena_printf(arena, "%s/%s", next, page->next_page_token) : "";
    return rpc_reply(call, page);
}

API_HANDLER(api_list_runners)
{
    const Api__ListRunnersRequest *request = rpc_request(call);
    Api__ListRunnersResponse response = API__LIST_RUNNERS_RESPONSE__INIT;
    if (remote_regions_count(context) && !*request->region)
        return list_everywhere(call, context, *request, error);
    return list_local_runners(call, context, request, &response, error) && rpc_reply(call, &response);
}

API_HANDLER(api_rebase_runner)
{
    const Api__RebaseRunnerRequest *request = rpc_request(call);
    Api__RebaseRunnerResponse *response = NULL;
    api_note_words(call, "image", &request->image, 1);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view =
        handle ? rebase_runner(handle, request, &response, rpc_arena(call), error) : NULL;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    response->runner = api_describe_runner(context, view->runner, view->mailbox, rpc_arena(call));
    response->snapshot = view->runner->rebase_snapshot;
    return rpc_reply(call, response);
}
