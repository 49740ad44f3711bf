/* The RPCs for the disks that nodes have set aside. Only the nodes know of those disks. */
#include "common/base/text.h"
#include "scheduler/control/requests/create.h"
#include "scheduler/control/requests/snapshots.h"
#include "scheduler/core/spec.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/cluster/node_records.h"

#define LIST_TIMEOUT_MS 10000
#define DISCARD_TIMEOUT_MS 600000

typedef struct {
    char *node, *name;
} DiskId;

static gboolean parse_id(const char *text, DiskId *id, Arena *arena, GError **error)
{
    const char *slash = strchr(text, '/');
    if (!slash)
        return fail(error, ERR_INVALID, "a disk's id is NODE/NAME, as `torpor disk list` prints it");
    *id =
        (DiskId){ .node = arena_printf(arena, "%.*s", (int)(slash - text), text), .name = (char *)slash + 1 };
    return name_check("node", id->node, error);
}

static const Cluster__SetAsideList *list_on_node(const SchedulerContext *context, DiskId from, uint32_t limit,
                                                 Arena *arena, GError **error)
{
    Cluster__ListSetAsideRequest request = CLUSTER__LIST_SET_ASIDE_REQUEST__INIT;
    request.from = from.name;
    request.limit = limit;
    return fleet_call(context->fleet, from.node, "ListSetAside", &request, LIST_TIMEOUT_MS, arena, error);
}

/* The names of the nodes that may have such disks, from `first` on. */
static GPtrArray *find_nodes(const SchedulerContext *context, const char *only, const char *first,
                             Arena *arena)
{
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    GPtrArray *names = g_ptr_array_new();
    for (guint i = 0; i < node_infos->len; i++) {
        const Stored__Node *node = g_array_index(node_infos, NodeInfo, i).record;
        if (strcmp(node->name, first) >= 0 && node->health &&
            (*only ? g_str_equal(node->name, only) : !node->removed && node->health->set_aside_disks))
            g_ptr_array_add(names, arena_strdup(arena, node->name));
    }
    return names;
}

/* A page's token is the id of the first disk of the next. */
API_HANDLER(api_list_set_aside_disks)
{
    const Api__ListSetAsideDisksRequest *request = rpc_request(call);
    Arena *arena = rpc_arena(call);
    DiskId from = { .node = "", .name = "" };
    if ((*request->page_token && !parse_id(request->page_token, &from, arena, error)) ||
        (*request->node && !(name_check("node", request->node, error) &&
                             node_record_read(context, request->node, arena, error))))
        return FALSE;
    Api__ListSetAsideDisksResponse response = API__LIST_SET_ASIDE_DISKS_RESPONSE__INIT;
    uint32_t page_size = api_page_size(request->page_size);
    g_autoptr(GPtrArray) nodes = find_nodes(context, request->node, from.node, arena);
    for (guint i = 0; i < nodes->len && !*response.next_page_token; i++) {
        DiskId first = { .node = nodes->pdata[i],
                         .name = g_str_equal(nodes->pdata[i], from.node) ? from.name : "" };
        g_autoptr(GError) silence = NULL;
        const Cluster__SetAsideList *list = list_on_node(context, first, page_size + 1, arena, &silence);
        if (!list)
            message_append(arena, &response, unanswered_nodes, first.node);
        for (size_t k = 0; list && k < list->n_entries && !*response.next_page_token; k++) {
            Api__SetAsideDisk *disk = list->entries[k]->disk;
            if (!disk)
                continue;
            disk->node = first.node;
            disk->id = arena_printf(arena, "%s/%s", first.node, disk->id);
            if (response.n_disks == page_size)
                response.next_page_token = disk->id;
            else
                message_append(arena, &response, disks, disk);
        }
    }
    return rpc_reply(call, &response);
}

API_HANDLER(api_discard_disk)
{
    const Api__DiscardDiskRequest *request = rpc_request(call);
    Arena *arena = rpc_arena(call);
    DiskId id;
    api_note_target(call, request->id, "");
    if (!parse_id(request->id, &id, arena, error) || !node_record_read(context, id.node, arena, error))
        return FALSE;
    Api__DiscardDiskRequest for_node = API__DISCARD_DISK_REQUEST__INIT;
    for_node.id = id.name;
    return fleet_call(((SchedulerContext *)context)->fleet, id.node, "DiscardSetAside", &for_node,
                      DISCARD_TIMEOUT_MS, arena, error) &&
           rpc_reply(call, &(Api__DiscardDiskResponse)API__DISCARD_DISK_RESPONSE__INIT);
}

/* ---- Recovering */

typedef struct {
    const Api__RecoverDiskRequest *request;
    DiskId id;
    const Cluster__SetAsideEntry *set_aside;
    const Stored__Node *node;
} Recovery;

/* The image that the disk's changes belong to, if its runner still has that. Otherwise the one of that name.
 */
static Stored__ImageRef *find_image(RunnerChange *change, const Stored__Assignment *former, GError **error)
{
    const char *key = key_named(change->arena, KEYS_RUNNERS, former->tenant, former->name);
    int64_t revision = 0;
    const Stored__Runner *runner = etcd_get_with_revision(
        change->context->etcd, key, &stored__runner__descriptor, &revision, change->arena, error);
    if (runner && g_str_equal(image_digest(runner->image), image_digest(former->image)) && runner->image) {
        txn_require(change->txn, key, revision);
        return runner->image;
    }
    Stored__ImageRef *image = *error ? NULL
                                     : image_find(change->context, former->tenant, image_name(former->image),
                                                  change->txn, change->arena, error);
    if (error_is(*error, ERR_NOT_FOUND))
        g_prefix_error(error, "the disk's image is gone, so import it again, or name a template: ");
    return image;
}

static gboolean fill_recovery(RunnerChange *change, void *arg, GError **error)
{
    const Recovery *recovery = arg;
    const Stored__Assignment *former = recovery->set_aside->assignment;
    Stored__Runner *runner = &change->runner;
    Api__CreateRunnerInstanceRequest creation = API__CREATE_RUNNER_INSTANCE_REQUEST__INIT;
    creation.template_ = recovery->request->template_;
    creation.owner = former ? former->owner : "";
    if (!runner_fill_from_template(change, &creation, error))
        return FALSE;
    if (runner->snapshot || runner->spec->ephemeral)
        return fail(error, ERR_PRECONDITION, "template \"%s\" is prepared or ephemeral; name another",
                    creation.template_);

    Api__Template *spec = runner->spec = message_clone(change->arena, runner->spec);
    if (former && !*creation.template_) {
        if (!(runner->image = find_image(change, former, error)))
            return FALSE;
        spec->image = image_name(runner->image);
        spec->run_as = former->spec->run_as;
        *spec->resources = *former->spec->resources;
    }
    spec->resources->disk_bytes = recovery->set_aside->disk_bytes;
    spec->pool = recovery->node->pool;
    spec->n_node_labels = 0;
    runner->set_aside_disk = recovery->id.name;
    return TRUE;
}

static gboolean find_disk(const SchedulerContext *context, Recovery *recovery, Arena *arena, GError **error)
{
    const Cluster__SetAsideList *list =
        parse_id(recovery->request->id, &recovery->id, arena, error) &&
                (recovery->node = node_record_read(context, recovery->id.node, arena, error))
            ? list_on_node(context, recovery->id, 1, arena, error)
            : NULL;
    if (!list)
        return FALSE;
    recovery->set_aside = list->n_entries ? list->entries[0] : NULL;
    if (!recovery->set_aside || !recovery->set_aside->disk ||
        !g_str_equal(recovery->set_aside->disk->id, recovery->id.name))
        return fail(error, ERR_NOT_FOUND, "node %s has set aside no such disk; see `torpor disk list`",
                    recovery->id.node);
    const Stored__Assignment *former = recovery->set_aside->assignment;
    return !former ||
           (former->spec && former->spec->resources && spec_is_name(former->tenant) &&
            spec_is_name(former->name)) ||
           fail(error, ERR_DAMAGED, "the node's record of that disk is malformed");
}

API_HANDLER(api_recover_disk)
{
    const Api__RecoverDiskRequest *request = rpc_request(call);
    Recovery recovery = { .request = request };
    api_note_target(call, request->id, "");
    if (!name_check("runner", request->name, error) || !find_disk(context, &recovery, rpc_arena(call), error))
        return FALSE;
    const Stored__Assignment *former = recovery.set_aside->assignment;
    /* The caller runs the fleet, and the new runner belongs to the tenant and the owner of the disk. */
    g_autoptr(RunnerHandle) handle =
        runner_open(context, former ? former->tenant : rpc_caller(call), request->name, SCOPE_ALL_RUNNERS);
    CreateOptions options = { .idempotency_key = request->idempotency_key,
                              .node = recovery.id.node,
                              .fill = fill_recovery,
                              .arg = &recovery };
    g_autoptr(RunnerView) started = runner_create(handle, &options, error);
    return started && runner_store_disk(handle, error) &&
           api_reply_with_runner(call, context, runner_read(handle, error));
}
