/* A tenant's templates. Everything here yields. */
#pragma once
#include "scheduler/state/catalog/imports.h"

#define DEFAULT_TEMPLATE "default"

/* Checks and completes the template, and pins its code to a version. `seed` is NULL, or what its snapshot
 * stands for: either from `import`, or if that is NULL, the one that the template has now. */
gboolean catalog_apply_template(SchedulerContext *context, const char *tenant, Api__Template *template,
                                Stored__Seed *seed, const Import *import, Arena *arena, GError **error);
/* Reads a template. Unless `txn` is NULL, it commits only while the template is as it was found, or is still
 * missing. */
Stored__Template *catalog_get_template(const SchedulerContext *context, const char *tenant, const char *name,
                                       Txn *txn, Arena *arena, GError **error);
/* Reads a runner's template as catalog_get_template() does. NULL with no error if the template is gone or
 * built in. */
Stored__Template *catalog_template_of(const SchedulerContext *context, const Stored__Runner *runner, Txn *txn,
                                      Arena *arena, GError **error);
/* Deletes a template and its rollout. */
gboolean catalog_delete_template(SchedulerContext *context, const char *tenant, const char *name,
                                 GError **error);
/* What goes with the deletion of a template's record: its rollout is dropped, and its rules and credentials
 * are kept for the runners that have yet to take them. */
gboolean catalog_retire(const SchedulerContext *context, Txn *txn, const char *tenant, const char *name,
                        GError **error);
/* The rules and credentials that were kept of a runner's deleted template. NULL with no error if there are
 * none. */
const Api__Template *catalog_last_access_of(const SchedulerContext *context, const Stored__Runner *runner,
                                            Arena *arena, GError **error);
