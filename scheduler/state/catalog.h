/* A tenant's templates. Everything here yields. */
#pragma once
#include "scheduler/state/imports.h"

#define DEFAULT_TEMPLATE "default"

/* Checks and completes the template, and pins its code to a version. `seed` is NULL, or what its snapshot
 * stands for: either from `import`, or if that is NULL, the one that the template has now. */
gboolean catalog_apply_template(Region *region, const char *tenant, Api__Template *template,
                                Stored__Seed *seed, const Import *import, Arena *arena, GError **error);
/* Unless `txn` is NULL, it lands only while the template is as it was found, or as missing. */
Stored__Template *catalog_get_template(const Region *region, const char *tenant, const char *name, Txn *txn,
                                       Arena *arena, GError **error);
/* The same for a runner's, but NULL with no error if that is gone or built in. */
Stored__Template *catalog_template_of(const Region *region, const Stored__Runner *runner, Txn *txn,
                                      Arena *arena, GError **error);
/* With its rollout. */
gboolean catalog_delete_template(Region *region, const char *tenant, const char *name, GError **error);
/* That part alone. It does not yield. */
void catalog_drop_rollout(Txn *txn, const char *tenant, const char *name);
