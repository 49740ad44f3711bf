#include "cli/importer/importer.h"

#include <sys/utsname.h>

#include "cli/importer/registry.h"

#define REGISTRY_PREFIX "docker://"

const char *importer_own_platform(void)
{
    static struct utsname machine;
    static char platform[sizeof "linux/" + sizeof machine.machine];
    uname(&machine);
    g_snprintf(platform, sizeof platform, "linux/%s",
               g_str_equal(machine.machine, "x86_64")    ? "amd64"
               : g_str_equal(machine.machine, "aarch64") ? "arm64"
                                                         : machine.machine);
    return platform;
}

static Stream *open_in_folder(void *folder, const char *path, GError **error)
{
    g_autofree char *whole = g_build_filename(folder, path, NULL);
    return stream_of_file(whole, error);
}

static Stream *open_in_tree(void *tree, const char *path, GError **error)
{
    return tree_open(tree, path, error);
}

static gboolean has_file(const Origin *origin, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Stream) stream = origin->open_file(origin->context, path, &error);
    return stream != NULL;
}

/* Loads the origin if it is an OCI layout or comes from `docker save`. Otherwise it loads nothing, and sets
 * *is_plain_root. */
static gboolean load_layered(const ImportJob *job, const char *tag, gboolean *is_plain_root, GError **error)
{
    const Origin *origin = &job->origin;
    g_autoptr(GError) ignored = NULL;
    g_autoptr(json_t) saved = oci_read_file(origin, "manifest.json", &ignored);
    if (json_object_get(json_array_get(saved, 0), "Layers"))
        return oci_load_saved(job, saved, tag, error);
    if (has_file(origin, "oci-layout"))
        return oci_load_layout(job, tag, error);
    if (*tag)
        return fail(error, ERR_INVALID,
                    "it is neither an OCI layout nor from `docker save`, so it has no tags");
    *is_plain_root = TRUE;
    return TRUE;
}

/* An archive is unpacked first. If it turns out to be a plain root file system, the unpacked tree is the
 * result. */
static gboolean load_local(ImportJob *job, const char *path, const char *tag, GError **error)
{
    gboolean is_plain_root = FALSE;
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        job->origin = (Origin){ .open_file = open_in_folder, .context = (void *)path };
        return load_layered(job, tag, &is_plain_root, error) &&
               (!is_plain_root || tree_add_folder(job->tree, path, error));
    }
    Stream *file = stream_of_file(g_str_equal(path, "-") ? "/dev/stdin" : path, error);
    g_autoptr(Stream) archive = file ? stream_decompressed(file) : NULL;
    g_autoptr(Tree) content = archive ? tree_new(error) : NULL;
    if (!content || !tree_add_archive(content, archive, FALSE, error))
        return FALSE;
    job->origin = (Origin){ .open_file = open_in_tree, .context = content };
    if (!load_layered(job, tag, &is_plain_root, error))
        return FALSE;
    if (is_plain_root) {
        tree_free(job->tree);
        job->tree = g_steal_pointer(&content);
    }
    return TRUE;
}

/* Splits PATH[:TAG]. The prefixes that skopeo uses are allowed, but not needed. */
static char *split_source(const char *source, const char **tag, Arena *arena)
{
    static const char *const prefixes[] = { "oci:", "oci-archive:", "docker-archive:" };
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(source, prefixes[i]))
            source += strlen(prefixes[i]);
    char *path = arena_strdup(arena, source);
    *tag = "";
    for (char *colon; !g_file_test(path, G_FILE_TEST_EXISTS) && (colon = strrchr(path, ':')); *colon = '\0')
        *tag = source + (colon - path) + 1;
    return path;
}

Tree *importer_load(const char *source, const ImportOptions *options, Api__ImageSettings *settings,
                    Arena *arena, GError **error)
{
    ImportJob job = { .options = options, .tree = tree_new(error), .settings = settings, .arena = arena };
    const char *tag = NULL, *path = split_source(source, &tag, arena);
    if (!job.tree)
        return NULL;
    if (g_str_has_prefix(source, REGISTRY_PREFIX))
        registry_load(job, source + strlen(REGISTRY_PREFIX), error);
    else if (!g_str_equal(path, "-") && !g_file_test(path, G_FILE_TEST_EXISTS))
        error_set(error, ERR_NOT_FOUND,
                  "there is no such file or folder; an image in a registry starts with " REGISTRY_PREFIX);
    else
        load_local(&job, path, tag, error);
    if (!*error && tree_is_empty(job.tree))
        error_set(error, ERR_INVALID, "it has no files");
    if (*error)
        g_clear_pointer(&job.tree, tree_free);
    return job.tree;
}
