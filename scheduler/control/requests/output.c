#include "scheduler/control/requests/output.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/state/cluster/fleet.h"

#define READ_TIMEOUT_MS 10000
#define TIMEOUT_MS 30000

/* ERR_ABORTED if the output is on its way from the node to the store. */
static gboolean gather(RunnerHandle *handle, const RunnerView *view, GByteArray *output, GError **error)
{
    const Stored__Runner *runner = view->runner;
    gboolean is_live = lifecycle_is_live(runner);
    g_byte_array_set_size(output, 0);
    if (!(is_live && runner->output_epoch == runner->epoch) && !output_load(handle, view, output, error))
        return FALSE;
    if (!is_live || !check_reachable(handle, runner, error))
        return !*error;
    g_autoptr(Arena) arena = arena_new();
    const Api__ReadOutputResponse *present =
        fleet_call(handle->context->fleet, runner->node, "ReadOutput", instance_of(runner, arena),
                   READ_TIMEOUT_MS, arena, error);
    if (!present || !present->data.len)
        return present != NULL;
    if (output->len && output->data[output->len - 1] != '\n')
        g_byte_array_append(output, (const uint8_t *)"\n", 1);
    g_byte_array_append(output, present->data.data, present->data.len);
    return TRUE;
}

RunnerView *output_gather(RunnerHandle *handle, GByteArray *output, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(handle, error);
    for (int64_t deadline = deadline_in(TIMEOUT_MS); view && !gather(handle, view, output, error);) {
        if (!error_is(*error, ERR_ABORTED) || deadline_passed(deadline))
            return NULL;
        g_clear_error(error);
        if (!await_progress(handle, &view, error))
            return NULL;
    }
    return g_steal_pointer(&view);
}
