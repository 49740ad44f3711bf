#include "cli/importer/oci.h"

#include "proto/limits.h"

#define LIMIT_JSON_BYTES (8 * MIB)
#define LIMIT_LAYERS 500
#define LIMIT_INDEX_DEPTH 4
#define LIMIT_CHOICES_BYTES 400
#define TAG_ANNOTATION "org.opencontainers.image.ref.name"

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

json_t *oci_read_json(Stream *stream, GError **error)
{
    g_autoptr(Stream) taken = stream;
    g_autoptr(GBytes) text = stream_read_all(stream, LIMIT_JSON_BYTES, error);
    json_error_t problem;
    json_t *value = text ? json_loadb(g_bytes_get_data(text, NULL) ?: "", g_bytes_get_size(text),
                                      JSON_ALLOW_NUL, &problem)
                         : NULL;
    if (text && !value)
        error_set(error, ERR_INVALID, "a manifest or a config is not JSON: %s", problem.text);
    return value;
}

json_t *oci_read_file(const Origin *origin, const char *path, GError **error)
{
    Stream *stream = origin->open_file(origin->context, path, error);
    return stream ? oci_read_json(stream, error) : NULL;
}

static Stream *open_blob(const Origin *origin, const json_t *descriptor, gboolean is_manifest, GError **error)
{
    const char *digest = text_of(descriptor, "digest");
    if (!digest_check_form(digest, error))
        return NULL;
    g_autofree char *path = g_strdelimit(g_strconcat("blobs/", digest, NULL), ":", '/');
    Stream *stream = origin->open_blob ? origin->open_blob(origin->context, digest, is_manifest, error)
                                       : origin->open_file(origin->context, path, error);
    return stream ? stream_verified(stream, digest) : NULL;
}

static json_t *read_blob(const Origin *origin, const json_t *descriptor, gboolean is_manifest, GError **error)
{
    Stream *stream = open_blob(origin, descriptor, is_manifest, error);
    return stream ? oci_read_json(stream, error) : NULL;
}

static void add_choice(GString *choices, const char *choice)
{
    if (*choice && choices->len < LIMIT_CHOICES_BYTES)
        g_string_append_printf(choices, "%s%s", choices->len ? ", " : "", choice);
}

/* ---- One image */

/* `about` is an image config, or the platform of a descriptor. */
static char *platform_of(const json_t *about, Arena *arena)
{
    const char *variant = text_of(about, "variant");
    return arena_printf(arena, "%s/%s%s%s", text_of(about, "os"), text_of(about, "architecture"),
                        *variant ? "/" : "", variant);
}

static gboolean fits_platform(const ImportJob *job, const json_t *about)
{
    const char *own = arena_printf(job->arena, "%s/", platform_of(about, job->arena));
    const char *wanted = arena_printf(job->arena, "%s/", job->options->platform);
    return !*text_of(about, "architecture") || g_str_has_prefix(own, wanted) || g_str_has_prefix(wanted, own);
}

static gboolean take_config(const ImportJob *job, const json_t *config, size_t layer_count, GError **error)
{
    const json_t *process = json_object_get(config, "config"), *variables = json_object_get(process, "Env");
    if (!fits_platform(job, config))
        return fail(error, ERR_INVALID, "the image is for %s, and not for %s; see --platform",
                    platform_of(config, job->arena), job->options->platform);
    if (layer_count > LIMIT_LAYERS)
        return fail(error, ERR_INVALID, "the image is past the limit of %d layers", LIMIT_LAYERS);
    if (json_array_size(json_object_get(json_object_get(config, "rootfs"), "diff_ids")) != layer_count)
        return fail(error, ERR_INVALID, "it is no container image: its config does not list its %zu layers",
                    layer_count);
    job->settings->user = arena_strdup(job->arena, text_of(process, "User"));
    for (size_t i = 0; i < json_array_size(variables); i++)
        message_append(job->arena, job->settings, env,
                       arena_strdup(job->arena, json_string_value(json_array_get(variables, i)) ?: ""));
    return TRUE;
}

/* Takes ownership of the stream. */
static gboolean add_layer(const ImportJob *job, const json_t *config, size_t index, Stream *stream,
                          GError **error)
{
    const json_t *digests = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    const char *digest = json_string_value(json_array_get(digests, index));
    g_autoptr(Stream) layer = stream_decompressed(stream);
    job->options->report(index + 1, json_array_size(digests));
    if (!digest_check_form(digest, error))
        return FALSE;
    layer = stream_verified(layer, digest);
    return tree_add_archive(job->tree, layer, TRUE, error);
}

static gboolean load_manifest(const ImportJob *job, const json_t *manifest, GError **error)
{
    const json_t *layers = json_object_get(manifest, "layers");
    if (!json_object_get(manifest, "config"))
        return fail(error, ERR_INVALID, "the manifest is neither OCI's nor of Docker's schema 2");
    g_autoptr(json_t) config = read_blob(&job->origin, json_object_get(manifest, "config"), FALSE, error);
    if (!config)
        return fail_in(error, "the config: ");
    if (!take_config(job, config, json_array_size(layers), error))
        return FALSE;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        Stream *layer = open_blob(&job->origin, json_array_get(layers, i), FALSE, error);
        if (!layer || !add_layer(job, config, i, layer, error))
            return fail_in(error, "layer %zu: ", i + 1);
    }
    return TRUE;
}

/* ---- Choosing an image */

/* An index may also list signatures, bills of materials and future kinds of artifact. Some tools set an
 * image's artifactType to the media type of its config. */
static gboolean is_image(const json_t *descriptor)
{
    static const char *const documents[] = {
        "", OCI_INDEX, OCI_MANIFEST, DOCKER_INDEX, DOCKER_MANIFEST, NULL
    };
    static const char *const configs[] = { "", "application/vnd.oci.image.config.v1+json",
                                           "application/vnd.docker.container.image.v1+json", NULL };
    return g_strv_contains(documents, text_of(descriptor, "mediaType")) &&
           g_strv_contains(configs, text_of(descriptor, "artifactType"));
}

static gboolean load_document(const ImportJob *job, const json_t *document, int depth, GError **error)
{
    const json_t *manifests = json_object_get(document, "manifests");
    if (!manifests)
        return load_manifest(job, document, error);
    if (depth == LIMIT_INDEX_DEPTH)
        return fail(error, ERR_INVALID, "indexes are nested deeper than the limit of %d", LIMIT_INDEX_DEPTH);
    g_autoptr(GString) choices = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(manifests); i++) {
        const json_t *descriptor = json_array_get(manifests, i),
                     *platform = json_object_get(descriptor, "platform");
        if (!is_image(descriptor))
            continue;
        if (fits_platform(job, platform)) {
            g_autoptr(json_t) inner = read_blob(&job->origin, descriptor, TRUE, error);
            return inner ? load_document(job, inner, depth + 1, error) : fail_in(error, "the manifest: ");
        }
        add_choice(choices, platform_of(platform, job->arena));
    }
    return fail(error, ERR_NOT_FOUND, "there is no image for %s; see --platform. There is: %s",
                job->options->platform, choices->str);
}

gboolean oci_load(const ImportJob *job, const json_t *document, GError **error)
{
    return load_document(job, document, 0, error);
}

/* `tag` may leave out the repository, or the registry. */
static gboolean is_tagged(const char *full, const char *tag)
{
    size_t start = strlen(full) - MIN(strlen(full), strlen(tag));
    return g_str_has_suffix(full, tag) && (!start || full[start - 1] == ':' || full[start - 1] == '/');
}

static gboolean fail_for_tag(const char *tag, const GString *choices, GError **error)
{
    if (*tag)
        return fail(error, ERR_NOT_FOUND, "there is no tag \"%s\". There is: %s", tag, choices->str);
    return fail(error, ERR_INVALID,
                "it does not hold just one image; put a colon and a tag after the path. There is: %s",
                choices->str);
}

gboolean oci_load_layout(const ImportJob *job, const char *tag, GError **error)
{
    g_autoptr(json_t) index = oci_read_file(&job->origin, "index.json", error);
    g_autoptr(json_t) chosen = json_pack("{s[]}", "manifests");
    g_autoptr(GString) choices = g_string_new(NULL);
    json_t *all = json_object_get(index, "manifests"), *list = json_object_get(chosen, "manifests");
    const char *first = NULL;
    gboolean is_ambiguous = FALSE;
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (!is_image(json_array_get(all, i)))
            continue;
        const char *own = text_of(json_object_get(json_array_get(all, i), "annotations"), TAG_ANNOTATION);
        add_choice(choices, own);
        if (*tag && !is_tagged(own, tag))
            continue;
        first = first ? first : own;
        is_ambiguous |= !g_str_equal(first, own);
        json_array_append(list, json_array_get(all, i));
    }
    return index && (first && !is_ambiguous ? oci_load(job, chosen, error)
                                            : fail_for_tag(first ? "" : tag, choices, error));
}

static const json_t *choose_saved(const json_t *manifest, const char *tag, GError **error)
{
    g_autoptr(GString) choices = g_string_new(NULL);
    if (!*tag && json_array_size(manifest) == 1)
        return json_array_get(manifest, 0);
    for (size_t i = 0; i < json_array_size(manifest); i++) {
        const json_t *tags = json_object_get(json_array_get(manifest, i), "RepoTags");
        for (size_t k = 0; k < json_array_size(tags); k++) {
            const char *own = json_string_value(json_array_get(tags, k)) ?: "";
            if (*tag && is_tagged(own, tag))
                return json_array_get(manifest, i);
            add_choice(choices, own);
        }
    }
    fail_for_tag(tag, choices, error);
    return NULL;
}

/* `docker save` gives the config's digest only in its file name. */
gboolean oci_load_saved(const ImportJob *job, const json_t *manifest, const char *tag, GError **error)
{
    const Origin *origin = &job->origin;
    const json_t *image = choose_saved(manifest, tag, error), *layers = json_object_get(image, "Layers");
    Stream *stream = image ? origin->open_file(origin->context, text_of(image, "Config"), error) : NULL;
    if (!stream)
        return FALSE;
    g_autofree char *name = g_path_get_basename(text_of(image, "Config"));
    const char *digest = arena_printf(job->arena, "sha256:%.64s", name);
    g_autoptr(GError) ignored = NULL;
    if (digest_check_form(digest, &ignored))
        stream = stream_verified(stream, digest);
    g_autoptr(json_t) config = oci_read_json(stream, error);
    if (!config || !take_config(job, config, json_array_size(layers), error))
        return FALSE;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *path = json_string_value(json_array_get(layers, i)) ?: "";
        Stream *layer = origin->open_file(origin->context, path, error);
        if (!layer || !add_layer(job, config, i, layer, error))
            return fail_in(error, "layer %zu: ", i + 1);
    }
    return TRUE;
}
