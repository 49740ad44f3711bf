/* The pulling side of the OCI distribution API. */
#pragma once
#include "cli/importer/oci.h"

/* Yields. `reference` is [HOST/]REPOSITORY[:TAG][@DIGEST], as Docker reads that. */
gboolean registry_load(Loading loading, const char *reference, GError **error);
