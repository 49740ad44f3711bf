/* Manifests, indexes and configs, of OCI and of Docker. Calls yield. */
#pragma once
#include "cli/importer/importer.h"
#include "common/base/json.h"

#define OCI_INDEX "application/vnd.oci.image.index.v1+json"
#define OCI_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define DOCKER_INDEX "application/vnd.docker.distribution.manifest.list.v2+json"
#define DOCKER_MANIFEST "application/vnd.docker.distribution.manifest.v2+json"

/* Where their parts come from. A digest has been checked for its form, but the content has not. */
typedef struct {
    Stream *(*open_file)(void *context, const char *path, GError **error);
    /* If this is NULL, blobs are files, as in a layout. */
    Stream *(*open_blob)(void *context, const char *digest, gboolean is_manifest, GError **error);
    void *context;
} Origin;

typedef struct {
    Origin origin;
    const ImportOptions *options;
    Tree *tree;
    Api__ImageSettings *settings;
    Arena *arena;
} Loading;

/* Takes the stream, which is NULL after an error. */
json_t *oci_read_json(Stream *stream, GError **error);

/* From a manifest, or an index of them. */
gboolean oci_load(const Loading *loading, const json_t *document, GError **error);
/* `tag` may be empty, if there is one image. */
gboolean oci_load_layout(const Loading *loading, const char *tag, GError **error);
/* From the manifest.json of `docker save`. */
gboolean oci_load_saved(const Loading *loading, const json_t *manifest, const char *tag, GError **error);
