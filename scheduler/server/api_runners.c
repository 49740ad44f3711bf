#include "scheduler/control/history.h"
#include "scheduler/control/patience.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/control/runners.h"
#include "scheduler/regions/sharing.h"
#include "scheduler/server/api.h"
#include "scheduler/state/catalog.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/images.h"

#define USE_TIMEOUT_MS 1000

static char *describe_problem(const Region *region, const Stored__Runner *record,
                              const Stored__Mailbox *mailbox, Arena *arena)
{
    Api__NodeState node = fleet_member(region->fleet, record->node).state;
    if (lifecycle_is_live(record) && node != NODE_READY)
        return arena_printf(arena, "node %s is %s", record->node,
                            enum_word(&api__node_state__descriptor, node));
    if (*record->node_problem)
        return record->node_problem;
    if (!*record->problem && mailbox && *mailbox->last_exit && lifecycle_is_live(record))
        return arena_printf(arena, "its process was restarted: %s", mailbox->last_exit);
    return record->problem;
}

Api__Runner *api_describe_runner(const Region *region, const Stored__Runner *record,
                                 const Stored__Mailbox *mailbox, Arena *arena)
{
    Api__Runner *runner = message_new(arena, &api__runner__descriptor);
    runner->name = record->name;
    runner->id = record->id;
    runner->state = record->state == STATE_RUNNING && record->frozen ? API__RUNNER_STATE__RUNNER_STATE_FROZEN
                                                                     : record->state;
    runner->node = record->node;
    runner->region = region->config->region;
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
    runner->problem = describe_problem(region, record, mailbox, arena);
    runner->log_seq = mailbox ? mailbox->last_seq : 0;
    runner->pending_inputs = mailbox ? mailbox_pending(mailbox) : 0;
    if (mailbox)
        runner->stored_bytes =
            mailbox->sealed_bytes +
            (record->snapshot && record->snapshot->ref ? record->snapshot->ref->stored_bytes : 0);
    for (size_t i = 0; i < record->n_labels; i++) {
        Api__Runner__LabelsEntry *label = message_new(arena, &api__runner__labels_entry__descriptor);
        label->key = record->labels[i]->key;
        label->value = record->labels[i]->value;
        message_append(arena, runner, labels, label);
    }
    return runner;
}

gboolean api_reply_with_runner(RpcCall *call, const Region *region, View *taken)
{
    g_autoptr(View) view = taken;
    if (view)
        api_note_runner(call, view->runner);
    return view && rpc_reply(call, api_describe_runner(region, view->runner, view->mailbox, rpc_arena(call)));
}

/* A request that is repeated returns the runner of the first, which may have come from another token. */
static gboolean reply_with_new_runner(RpcCall *call, const Region *region, const char *owner, View *taken,
                                      GError **error)
{
    g_autoptr(View) view = taken;
    const Api__Token *token = api_token(call);
    if (view && !rights_see(token, view->runner) &&
        !(g_str_equal(view->runner->creator, token->id) && g_str_equal(view->runner->owner, owner)))
        return fail(error, ERR_EXISTS, "runner \"%s\" exists already; choose another name",
                    view->runner->name);
    return api_reply_with_runner(call, region, g_steal_pointer(&view));
}

API_HANDLER(api_create_runner)
{
    Api__CreateRunnerInstanceRequest *request = rpc_request(call);
    const Api__Token *token = api_token(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    if (!entry || !rights_settle_owner(token, &request->owner, error))
        return FALSE;
    if (!rights_have_template(token, *request->template_ ? request->template_ : DEFAULT_TEMPLATE))
        return fail(error, ERR_DENIED, "the token is bound to other templates");
    /* The template or its image may still be on the way from the region that has forwarded the call. */
    Peer *origin = peers_find(region, api_pass(call)->caller.region, NULL);
    return (!origin || sharing_fetch(region, origin, "", error)) &&
           reply_with_new_runner(call, region, request->owner,
                                 runner_create(entry, request, token->id, error), error);
}

API_HANDLER(api_delete_runner)
{
    const Api__DeleteRunnerInstanceRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    g_autoptr(View) before = entry ? entry_peek(entry, NULL) : NULL;
    if (before && (!*request->id || g_str_equal(request->id, before->runner->id)))
        api_note_runner(call, before->runner);
    return entry && runner_delete(entry, request->id, error) &&
           rpc_reply(call, &(Api__DeleteRunnerInstanceResponse)API__DELETE_RUNNER_INSTANCE_RESPONSE__INIT);
}

API_HANDLER(api_get_runner)
{
    const Api__GetRunnerRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    g_autoptr(View) view = entry ? entry_read(entry, error) : NULL;
    if (!view)
        return FALSE;
    Arena *arena = rpc_arena(call);
    Api__Runner *runner = api_describe_runner(region, view->runner, view->mailbox, arena);
    g_autoptr(GError) silence = NULL;
    if (request->with_use && view->runner->state == STATE_RUNNING)
        runner->use = fleet_call(entry->region->fleet, view->runner->node, "GetUse",
                                 instance_of(view->runner, arena), USE_TIMEOUT_MS, arena, &silence);
    return rpc_reply(call, runner);
}

API_HANDLER(api_hibernate_runner)
{
    const Api__HibernateRunnerRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    const Stored__Patience *patience =
        entry ? patience_new(request->force, request->deadline_ms, rpc_arena(call), error) : NULL;
    return patience && api_reply_with_runner(call, region, runner_hibernate(entry, patience, error));
}

API_HANDLER(api_wake_runner)
{
    const Api__WakeRunnerRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    return entry && api_reply_with_runner(call, region, runner_thaw(entry, request->node, error));
}

API_HANDLER(api_fork_runner)
{
    Api__ForkRunnerRequest *request = rpc_request(call);
    g_autoptr(Entry) parent = api_open_entry(call, region, request->name, error);
    g_autoptr(Entry) entry = parent ? api_open_entry(call, region, request->new_name, error) : NULL;
    api_note_words(call, "from", &request->name, 1);
    return entry && rights_settle_owner(api_token(call), &request->owner, error) &&
           reply_with_new_runner(call, region, request->owner, history_fork(parent, entry, request, error),
                                 error);
}

API_HANDLER(api_rewind_runner)
{
    const Api__RewindRunnerRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    api_note_number(call, "snapshot", request->snapshot);
    return entry && api_reply_with_runner(call, region, history_rewind(entry, request, error));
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

gboolean api_list_own_runners(RpcCall *call, const Region *region, const Api__ListRunnersRequest *request,
                              Api__ListRunnersResponse *response, GError **error)
{
    Listing listing;
    /* Whatever is on a node is active, and the active are few. */
    if (!api_list(call, region, *request->node ? KEYS_ACTIVE : KEYS_RUNNERS, &stored__runner__descriptor,
                  request->page_size, request->page_token, &listing, error))
        return FALSE;
    response->next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++) {
        const Stored__Runner *runner = listing.records[i];
        if (matches(runner, request) && rights_see(api_token(call), runner) && !lifecycle_is_incoming(runner))
            message_append(rpc_arena(call), response, runners,
                           api_describe_runner(region, runner, NULL, rpc_arena(call)));
    }
    return TRUE;
}
