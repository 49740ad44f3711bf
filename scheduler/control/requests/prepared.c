#include "scheduler/control/requests/prepared.h"

#include "common/base/text.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/runners/snapshots.h"
#include "snapshot/snapshot.h"

/* A seed that still has the original's ref. The transaction commits only while that is kept. */
static Stored__Seed *find_original(SchedulerContext *context, const char *tenant, AccessScope scope,
                                   const char *reference, Txn *txn, Arena *arena, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(reference, "@", 2);
    guint64 id = 0;
    if (!parts[1] || !g_ascii_string_to_unsigned(parts[1], 10, 1, INT64_MAX, &id, NULL)) {
        error_set(error, ERR_INVALID,
                  "it must be RUNNER@ID, with an id from `torpor snapshot create RUNNER`");
        return NULL;
    }
    g_autoptr(RunnerHandle) handle =
        name_check("runner", parts[0], error) ? runner_open(context, tenant, parts[0], scope) : NULL;
    g_autoptr(RunnerView) view = handle ? runner_read(handle, error) : NULL;
    const Stored__Snapshot *snapshot =
        view ? snapshot_hold(context, view->runner, id, txn, arena, error) : NULL;
    if (snapshot && !snapshot->ref)
        error_set(error, ERR_PRECONDITION, "it is of a disk that has never been used");
    if (!snapshot || !snapshot->ref)
        return NULL;
    Stored__Seed *seed = message_new(arena, &stored__seed__descriptor);
    seed->snapshot = message_new(arena, &stored__snapshot__descriptor);
    seed->snapshot->ref = snapshot->ref;
    seed->snapshot->code = snapshot->code;
    seed->snapshot->image = snapshot->image;
    seed->source_map = snapshot->ref->map;
    seed->disk_bytes = view->runner->spec->resources->disk_bytes;
    return seed;
}

/* The one that the template has, if it is a copy of the original, or that is gone and has the same name. */
static Stored__Seed *find_copy(const SchedulerContext *context, const char *tenant,
                               const Api__Template *template, const Stored__Seed *original, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    const Stored__Template *record =
        catalog_get_template(context, tenant, template->name, NULL, arena, &error);
    return record && record->seed &&
                   (original ? g_str_equal(record->seed->source_map, original->source_map)
                             : g_str_equal(record->template_->snapshot, template->snapshot))
               ? record->seed
               : NULL;
}

static gboolean fit_to_seed(Api__Template *template, const Stored__Seed *seed, Arena *arena, GError **error)
{
    char *image = image_name(seed->snapshot->image);
    g_autofree char *size = size_format(seed->disk_bytes);
    template->resources =
        template->resources ? template->resources : message_new(arena, &api__resources__descriptor);
    if (*template->image && !g_str_equal(template->image, image))
        return fail(error, ERR_INVALID,
                    "the snapshot has the image \"%s\"; leave out `image`, or rebase its runner", image);
    if (template->resources->disk_bytes && template->resources->disk_bytes != seed->disk_bytes)
        return fail(error, ERR_INVALID, "the snapshot has a disk of %s; leave out resources.disk", size);
    template->image = image;
    template->resources->disk_bytes = seed->disk_bytes;
    return spec_complete(template, arena, error);
}

gboolean prepared_apply(SchedulerContext *context, const char *tenant, AccessScope scope,
                        Api__Template *template, Arena *arena, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(Txn) txn = txn_new();
    Stored__Seed *seed = find_original(context, tenant, scope, template->snapshot, txn, arena, &cause);
    Stored__Seed *copy =
        seed || error_is(cause, ERR_NOT_FOUND) ? find_copy(context, tenant, template, seed, arena) : NULL;
    if (copy)
        return fit_to_seed(template, copy, arena, error) &&
               catalog_apply_template(context, tenant, template, copy, NULL, arena, error);
    if (!seed)
        return fail_with(error, cause) || fail_in(error, "snapshot: ");

    g_auto(Import) import = { 0 };
    if (!fit_to_seed(template, seed, arena, error))
        return FALSE;
    if (!import_begin(&import, context, tenant, seed->snapshot->image, txn, arena, error) ||
        !(seed->snapshot->ref =
              snapshot_copy(import.vault, seed->snapshot->ref, import.folder, arena, error)))
        return fail_in(error, "copy the snapshot, which must be kept until that is done: ");
    seed->id = import.id;
    return catalog_apply_template(context, tenant, template, seed, &import, arena, error);
}
