/* A tenant's templates and code bundles. Everything here yields. */
#pragma once
#include "scheduler/state/region.h"

#define DEFAULT_TEMPLATE "default"

/* Checks and completes the template, and pins its code to a version. */
gboolean catalog_apply_template(Region *region, const char *tenant, Api__Template *template, Arena *arena,
                                GError **error);
Stored__Template *catalog_get_template(Region *region, const char *tenant, const char *name, Arena *arena,
                                       GError **error);
gboolean catalog_delete_template(Region *region, const char *tenant, const char *name, GError **error);

/* The archive must have been checked, and `digest` be its SHA-256. */
Api__Code *catalog_push_code(Region *region, const char *tenant, const char *name, Binary archive,
                             const char *digest, Arena *arena, GError **error);
