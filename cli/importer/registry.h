/* Pulls images with the OCI distribution API. */
#pragma once
#include "cli/importer/oci.h"

/* Yields. `reference` is [HOST/]REPOSITORY[:TAG][@DIGEST], with Docker's defaults. */
gboolean registry_load(ImportJob job, const char *reference, GError **error);
