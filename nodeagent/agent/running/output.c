#include "nodeagent/agent/running/output.h"

#include "common/base/log.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/sandbox/link.h"
#include "proto/limits.h"

#define TIMEOUT_MS 2000

_Static_assert(WIRE_KEPT_OUTPUT_BYTES == LIMIT_OUTPUT_BYTES, "all that init keeps can be read");

gboolean output_read(const Instance *instance, GByteArray *output, GError **error)
{
    g_autoptr(Link) link = link_open(instance->folder, error);
    return link && link_send(link, WIRE_READ_OUTPUT, NO_BINARY, NO_BINARY, error) &&
           link_await_exit(link, deadline_in(TIMEOUT_MS), output, LIMIT_OUTPUT_BYTES, &(WireExit){ 0 },
                           error);
}

void output_keep(const Instance *instance)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(GError) error = NULL;
    g_autoptr(GError) ignored = NULL;
    if (!instance_is_usable(instance) || !output_read(instance, output, &ignored) || !output->len)
        return;
    Cluster__KeepOutputRequest request = CLUSTER__KEEP_OUTPUT_REQUEST__INIT;
    request.instance = instance_describe(instance, arena);
    request.data = (Binary){ output->len, output->data };
    if (!rpc_call(instance->node->uplink, "KeepOutput", &request, TIMEOUT_MS, arena, &error))
        log_runner(warning, request.instance->name, "keep the output: %s", error->message);
}
