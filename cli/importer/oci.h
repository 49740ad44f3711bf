/* Reads the manifests, indexes and configs of OCI and Docker images. Calls yield. */
#pragma once
#include "cli/importer/importer.h"
#include "common/base/json.h"

#define OCI_INDEX "application/vnd.oci.image.index.v1+json"
#define OCI_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define DOCKER_INDEX "application/vnd.docker.distribution.manifest.list.v2+json"
#define DOCKER_MANIFEST "application/vnd.docker.distribution.manifest.v2+json"

/* Where an image's files come from. The callbacks get digests whose syntax is valid, and need not verify
 * the content. */
typedef struct {
    Stream *(*open_file)(void *context, const char *path, GError **error);
    /* If this is NULL, blobs are opened as files, as in an OCI layout. */
    Stream *(*open_blob)(void *context, const char *digest, gboolean is_manifest, GError **error);
    void *context;
} Origin;

typedef struct {
    Origin origin;
    const ImportOptions *options;
    Tree *tree;
    Api__ImageSettings *settings;
    Arena *arena;
} ImportJob;

/* Parses a stream as JSON, and frees the stream. */
json_t *oci_read_json(Stream *stream, GError **error);
/* Parses one of the origin's files as JSON. */
json_t *oci_read_file(const Origin *origin, const char *path, GError **error);

/* Loads an image from a manifest, or from an index of manifests. */
gboolean oci_load(const ImportJob *job, const json_t *document, GError **error);
/* Loads an image from an OCI layout. `tag` may be empty if the layout has only one image. */
gboolean oci_load_layout(const ImportJob *job, const char *tag, GError **error);
/* Loads an image from the manifest.json of `docker save`. */
gboolean oci_load_saved(const ImportJob *job, const json_t *manifest, const char *tag, GError **error);
