#include "scheduler/control/output.h"

#include "scheduler/control/await.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/state/fleet.h"

#define READ_TIMEOUT_MS 10000
#define PATIENCE_MS 30000

/* ERR_ABORTED if the output is on its way from the node to the store. */
static gboolean gather(Entry *entry, const View *view, GByteArray *output, GError **error)
{
    const Stored__Runner *runner = view->runner;
    gboolean is_live = lifecycle_is_live(runner);
    g_byte_array_set_size(output, 0);
    if (!(is_live && runner->output_epoch == runner->epoch) && !output_load(entry, view, output, error))
        return FALSE;
    if (!is_live || !check_reachable(entry, runner, error))
        return !*error;
    g_autoptr(Arena) arena = arena_new();
    const Api__ReadOutputResponse *present =
        fleet_call(entry->region->fleet, runner->node, "ReadOutput", instance_of(runner, arena),
                   READ_TIMEOUT_MS, arena, error);
    if (!present || !present->data.len)
        return present != NULL;
    if (output->len && output->data[output->len - 1] != '\n')
        g_byte_array_append(output, (const uint8_t *)"\n", 1);
    g_byte_array_append(output, present->data.data, present->data.len);
    return TRUE;
}

View *output_gather(Entry *entry, GByteArray *output, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    for (int64_t deadline = deadline_in(PATIENCE_MS); view && !gather(entry, view, output, error);) {
        if (!error_is(*error, ERR_ABORTED) || deadline_passed(deadline))
            return NULL;
        g_clear_error(error);
        if (!await_progress(entry, &view, error))
            return NULL;
    }
    return g_steal_pointer(&view);
}
