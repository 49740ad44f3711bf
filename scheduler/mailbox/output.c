#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/encryption/vaults.h"

#define OBJECT_KIND "output"

typedef struct {
    const char *node;
    const Cluster__Instance *instance;
    char *object;
} Keeping;

static gboolean name_object(RunnerChange *change, void *arg, GError **error)
{
    Keeping *keeping = arg;
    if (*change->runner.output)
        write_objects_note_spent(change->objects, change->runner.output);
    change->runner.output = keeping->object;
    change->runner.output_epoch = change->runner.epoch;
    return session_check(&change->runner, keeping->node, keeping->instance, error);
}

char *output_put(const SchedulerContext *context, const Stored__Runner *runner, Binary data, Arena *arena,
                 GError **error)
{
    char *object = payload_object_name(arena, runner, OBJECT_KIND);
    const Vault *vault = vaults_get(context->vaults, runner->tenant, error);
    return vault && object_put(vault, OBJECT_KIND, object, data, error) ? object : NULL;
}

gboolean output_store(RunnerHandle *handle, const char *node, const Cluster__KeepOutputRequest *request,
                      GError **error)
{
    if (request->data.len > LIMIT_OUTPUT_BYTES)
        return fail(error, ERR_INVALID, "the output is too long");
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(RunnerView) view = runner_read(handle, error);
    if (!view || !session_check(view->runner, node, request->instance, error))
        return FALSE;
    Keeping keeping = { .node = node,
                        .instance = request->instance,
                        .object = output_put(handle->context, view->runner, request->data, arena, error) };
    if (!keeping.object)
        return FALSE;
    g_auto(WriteObjects) objects = { .context = handle->context, .runner = view->runner };
    write_objects_note_stored(&objects, keeping.object);
    g_autoptr(RunnerView) after = runner_change(handle, name_object, &keeping, error);
    objects.outcome = write_outcome_of(*error);
    return after != NULL;
}

gboolean output_load(RunnerHandle *handle, const RunnerView *view, GByteArray *output, GError **error)
{
    const char *object = view->runner->output;
    const Vault *vault = *object ? vaults_get(handle->context->vaults, handle->tenant, error) : NULL;
    g_autoptr(GBytes) stored =
        vault ? object_get(vault, OBJECT_KIND, object, LIMIT_OUTPUT_BYTES, error) : NULL;
    if (stored)
        g_byte_array_append(output, g_bytes_get_data(stored, NULL), g_bytes_get_size(stored));
    g_autoptr(GError) ignored = NULL;
    g_autoptr(RunnerView) now = error_is(*error, ERR_DAMAGED) ? runner_read(handle, &ignored) : NULL;
    if (now && !g_str_equal(now->runner->output, object))
        error_recode(error, ERR_ABORTED);
    return !*error;
}
