#include "scheduler/control/reconciler/node_client.h"

#include "common/base/log.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/encryption/vaults.h"

#define STOP_TIMEOUT_MS 5000
#define PUSH_TIMEOUT_MS 15000

Cluster__Instance *instance_of(const Stored__Runner *runner, Arena *arena)
{
    Cluster__Instance *instance = message_new(arena, &cluster__instance__descriptor);
    instance->tenant = runner->tenant;
    instance->name = runner->name;
    instance->id = runner->id;
    instance->epoch = runner->epoch;
    instance->abandoned_epoch = runner->abandoned_epoch;
    return instance;
}

Cluster__DataKey *data_key_of(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena,
                              GError **error)
{
    const Vault *vault = vaults_get(context->vaults, runner->tenant, error);
    if (!vault)
        return NULL;
    Cluster__DataKey *key = message_new(arena, &cluster__data_key__descriptor);
    key->id = (char *)vault->key.id;
    key->secret = (Binary){ KEY_BYTES, (uint8_t *)vault->key.secret };
    return key;
}

Cluster__StartRunnerRequest *start_request_of(const SchedulerContext *context, const Stored__Runner *runner,
                                              Arena *arena, GError **error)
{
    Cluster__StartRunnerRequest *request = message_new(arena, &cluster__start_runner_request__descriptor);
    Stored__Assignment *assignment = request->assignment =
        message_new(arena, &stored__assignment__descriptor);
    assignment->version = FORMAT_VERSION;
    assignment->tenant = runner->tenant;
    assignment->name = runner->name;
    assignment->id = runner->id;
    assignment->epoch = runner->epoch;
    assignment->owner = runner->owner;
    assignment->spec = runner->spec;
    assignment->bundle = runner->bundle;
    assignment->image = runner->image && *runner->image->id ? runner->image : NULL;
    assignment->is_swapping = runner->swap != NULL;
    assignment->purge_is_due =
        runner->spec->n_purge && runner->snapshot && !g_str_equal(runner->snapshot->code, runner->spec->code);
    request->snapshot = runner->snapshot ? runner->snapshot->ref : NULL;
    request->abandoned_epoch = runner->abandoned_epoch;
    request->set_aside_disk = runner->set_aside_disk;
    request->key = data_key_of(context, runner, arena, error);
    return request->key ? request : NULL;
}

gboolean node_stop_runner(const SchedulerContext *context, const Stored__Runner *runner, const char *node,
                          gboolean remove_disk)
{
    if (!*node)
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__StopRunnerRequest request = CLUSTER__STOP_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.remove_disk = remove_disk;
    if (!fleet_call(context->fleet, node, "StopRunner", &request, STOP_TIMEOUT_MS, arena, &error))
        log_runner(warning, runner->name, "stop: %s", error->message);
    return !error;
}

/* A node without a lease lets no traffic pass, and gets its next lease only together with the new rules. */
gboolean node_push_egress(const SchedulerContext *context, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!lifecycle_is_live(runner) || fleet_node(context->fleet, runner->node).state != NODE_READY ||
        fleet_call(context->fleet, runner->node, "RefreshGrant", instance_of(runner, arena), PUSH_TIMEOUT_MS,
                   arena, error))
        return TRUE;
    error_recode(error, ERR_UNAVAILABLE);
    return fail_in(error, "the rules are stored, and apply within a lease, but have not been confirmed: ");
}
