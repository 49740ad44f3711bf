#include "nodeagent/agent/running/calls.h"

#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/quiesce.h"
#include "nodeagent/calls/call.h"

/* The sandbox's init limits the other kinds of call. */
#define LIMIT_FORWARDS 256

gboolean calls_serve(Instance *instance, RpcCall *rpc, const Cluster__VisitRequest *first, GError **error)
{
    if (!instance_check_usable(instance, error))
        return FALSE;
    if (quiesce_refuses_calls(instance))
        return fail(error, ERR_ABORTED, "the runner is about to move");
    if (first->forward && instance->activity.open_calls >= LIMIT_FORWARDS)
        return fail(error, ERR_EXHAUSTED, "the runner has its limit of %d open calls", LIMIT_FORWARDS);
    SandboxCall call = { .rpc = rpc,
                         .sandbox = instance->sandbox,
                         .folder = instance->folder,
                         .assignment = message_clone(rpc_arena(rpc), instance->assignment),
                         .launched_at = instance->launched_at };
    instance->activity.open_calls++;
    activity_note(instance);
    gboolean ok = call_serve(&call, first, error);
    instance->activity.open_calls--;
    instance->activity.detachments += call.may_leave_command;
    activity_note_call_ended(instance);
    activity_note(instance);
    return ok;
}

Api__Use calls_measure_use(Instance *instance)
{
    Api__Use use = API__USE__INIT;
    use.activity = (char *)quiesce_describe_activity(instance);
    use.cpu = instance_is_idle_frozen(instance) ? 0 : instance->activity.cpu;
    use.memory_bytes = sandbox_memory_bytes(instance->sandbox);
    use.disk_bytes = instance->disk ? disk_used_bytes(instance->disk) : 0;
    use.pids = sandbox_pids(instance->sandbox);
    use.out_of_memory_kills = sandbox_out_of_memory_kills(instance->sandbox);
    return use;
}
