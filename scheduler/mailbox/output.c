#include "scheduler/mailbox/parts.h"
#include "scheduler/state/vaults.h"

#define OBJECT_KIND "output"

typedef struct {
    const char *node;
    const Cluster__Instance *instance;
    char *object;
} Keeping;

static gboolean name_object(Change *change, void *arg, GError **error)
{
    Keeping *keeping = arg;
    if (*change->runner.output)
        write_objects_note_spent(change->objects, change->runner.output);
    change->runner.output = keeping->object;
    change->runner.output_epoch = change->runner.epoch;
    return session_check(&change->runner, keeping->node, keeping->instance, error);
}

char *output_put(const Region *region, const Stored__Runner *runner, Binary data, Arena *arena,
                 GError **error)
{
    char *object = payload_object_name(arena, runner, OBJECT_KIND);
    const Vault *vault = vaults_get(region->vaults, runner->tenant, error);
    return vault && object_put(vault, OBJECT_KIND, object, data, error) ? object : NULL;
}

gboolean output_store(Entry *entry, const char *node, const Cluster__KeepOutputRequest *request,
                      GError **error)
{
    if (request->data.len > LIMIT_OUTPUT_BYTES)
        return fail(error, ERR_INVALID, "the output is too long");
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(View) view = entry_read(entry, error);
    if (!view || !session_check(view->runner, node, request->instance, error))
        return FALSE;
    Keeping keeping = { node, request->instance,
                        output_put(entry->region, view->runner, request->data, arena, error) };
    if (!keeping.object)
        return FALSE;
    g_auto(WriteObjects) objects = { .region = entry->region, .runner = view->runner };
    write_objects_note_stored(&objects, keeping.object);
    g_autoptr(View) after = entry_change(entry, name_object, &keeping, error);
    objects.outcome = write_outcome_of(*error);
    return after != NULL;
}

gboolean output_load(Entry *entry, const View *view, GByteArray *output, GError **error)
{
    const char *object = view->runner->output;
    const Vault *vault = *object ? vaults_get(entry->region->vaults, entry->tenant, error) : NULL;
    g_autoptr(GBytes) stored =
        vault ? object_get(vault, OBJECT_KIND, object, LIMIT_OUTPUT_BYTES, error) : NULL;
    if (stored)
        g_byte_array_append(output, g_bytes_get_data(stored, NULL), g_bytes_get_size(stored));
    g_autoptr(View) now = error_is(*error, ERR_DAMAGED) ? entry_read(entry, NULL) : NULL;
    if (now && !g_str_equal(now->runner->output, object))
        error_recode(error, ERR_ABORTED);
    return !*error;
}
