/* The RPCs that show, cordon, drain and remove nodes. */
#include "common/base/text.h"
#include "scheduler/nodes/requests.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/cluster/node_records.h"

/* The result borrows from the record, which may be newer than the cached one. */
static Api__Node *describe(const SchedulerContext *context, const Stored__Node *record, Arena *arena)
{
    NodeInfo node_info = fleet_node(context->fleet, record->name);
    Api__Node *node = message_new(arena, &api__node__descriptor);
    node->name = record->name;
    node->problem = record->health && node_info.state == NODE_READY ? record->health->problem : "";
    node->state = *node->problem ? API__NODE_STATE__NODE_STATE_UNHEALTHY : node_info.state;
    node->set_aside_disks = record->health ? record->health->set_aside_disks : 0;
    node->address = record->address;
    node->pool = record->pool;
    node->region = context->config->region;
    node->cpus = record->cpus;
    node->memory_bytes = record->memory_bytes;
    node->placed = load_describe(node_info.placed, arena);
    node->limit = load_describe(load_read(record->limit), arena);
    node->runners = node->placed->runners;
    node->max_runners = node->limit->runners;
    node->cordoned = record->cordoned;
    node->drain = record->drain;
    for (size_t i = 0; i < record->n_labels; i++) {
        Api__Node__LabelsEntry *label = message_new(arena, &api__node__labels_entry__descriptor);
        label->key = record->labels[i]->key;
        label->value = record->labels[i]->value;
        message_append(arena, node, labels, label);
    }
    return node;
}

API_HANDLER(api_list_nodes)
{
    const Api__ListNodesRequest *request = rpc_request(call);
    Api__ListNodesResponse response = API__LIST_NODES_RESPONSE__INIT;
    g_autoptr(GArray) node_infos = fleet_nodes(((SchedulerContext *)context)->fleet);
    size_t bytes = 0;
    char *last = "";
    for (guint i = 0; i < node_infos->len && !*response.next_page_token; i++) {
        const Stored__Node *record = g_array_index(node_infos, NodeInfo, i).record;
        if (record->removed || strcmp(record->name, request->page_token) <= 0)
            continue;
        if (response.n_nodes == api_page_size(request->page_size) || bytes > LIMIT_PAGE_BYTES)
            response.next_page_token = last;
        else
            message_append(rpc_arena(call), &response, nodes, describe(context, record, rpc_arena(call)));
        last = record->name;
        bytes += protobuf_c_message_get_packed_size(&record->base);
    }
    return rpc_reply(call, &response);
}

static gboolean reply_with_node(RpcCall *call, const SchedulerContext *context, const Stored__Node *record)
{
    return record && rpc_reply(call, describe(context, record, rpc_arena(call)));
}

API_HANDLER(api_get_node)
{
    const Api__GetNodeRequest *request = rpc_request(call);
    return name_check("node", request->name, error) &&
           reply_with_node(call, context, node_record_read(context, request->name, rpc_arena(call), error));
}

API_HANDLER(api_cordon_node)
{
    const Api__CordonNodeRequest *request = rpc_request(call);
    api_note_target(call, request->name, "");
    return reply_with_node(call, context, node_cordon(context, request->name, TRUE, rpc_arena(call), error));
}

API_HANDLER(api_uncordon_node)
{
    const Api__UncordonNodeRequest *request = rpc_request(call);
    api_note_target(call, request->name, "");
    return reply_with_node(call, context, node_cordon(context, request->name, FALSE, rpc_arena(call), error));
}

API_HANDLER(api_drain_nodes)
{
    const Api__DrainNodesRequest *request = rpc_request(call);
    Arena *arena = rpc_arena(call);
    Api__DrainNodesResponse response = API__DRAIN_NODES_RESPONSE__INIT;
    api_note_target(call, request->n_names ? request->names[0] : "", "");
    api_note_words(call,
                   request->dry_run ? "dry run of"
                   : request->force ? "force"
                                    : "drain",
                   request->names, request->n_names);
    const Stored__Node *records = request->dry_run
                                      ? nodes_plan_drain(context, request, &response, arena, error)
                                      : nodes_drain(context, request, arena, error);
    for (size_t i = 0; records && i < request->n_names; i++)
        message_append(arena, &response, nodes, describe(context, &records[i], arena));
    return records && rpc_reply(call, &response);
}

API_HANDLER(api_remove_node)
{
    const Api__RemoveNodeRequest *request = rpc_request(call);
    Api__RemoveNodeResponse response = API__REMOVE_NODE_RESPONSE__INIT;
    api_note_target(call, request->name, "");
    return node_remove(context, request->name, &response.recovered, error) && rpc_reply(call, &response);
}
