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

/* Loads the origin if it is an OCI layout or comes from `docker save`. Otherwise it sets *is_plain_root
 * and loads nothing. */
static gboolean load_layered(const Loading *loading, const char *tag, GError **error)
{
    const Origin *origin = &loading->origin;
    g_autoptr(GError) absence = NULL;
    g_autoptr(json_t) saved =
        oci_read_json(origin->open_file(origin->context, "manifest.json", &absence), &absence);
    if (json_object_get(json_array_get(saved, 0), "Layers"))
        return oci_load_saved(loading, saved, tag, error);
    if (has_file(origin, "oci-layout"))
        return oci_load_layout(loading, tag, error);
    return *tag &&
           fail(error, ERR_INVALID, "it is neither an OCI layout nor from `docker save`, so it has no tags");
}

/* An archive is unpacked first. If it turns out to be a plain root file system, the unpacked tree is the
 * result. */
static gboolean load_local(Loading *loading, const char *path, const char *tag, GError **error)
{
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        loading->origin = (Origin){ open_in_folder, .context = (void *)path };
        return load_layered(loading, tag, error) || (!*error && tree_add_folder(loading->tree, path, error));
    }
    Stream *file = stream_of_file(g_str_equal(path, "-") ? "/dev/stdin" : path, error);
    g_autoptr(Stream) archive = file ? stream_decompressed(file) : NULL;
    g_autoptr(Tree) content = archive ? tree_new(error) : NULL;
    if (!content || !tree_add_archive(content, archive, FALSE, error))
        return FALSE;
    loading->origin = (Origin){ open_in_tree, .context = content };
    if (!load_layered(loading, tag, error) && !*error) {
        tree_free(loading->tree);
        loading->tree = g_steal_pointer(&content);
    }
    return !*error;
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
    Loading loading = { .options = options, tree_new(error), settings, arena };
    const char *tag = NULL, *path = split_source(source, &tag, arena);
    if (!loading.tree)
        return NULL;
    if (g_str_has_prefix(source, REGISTRY_PREFIX))
        registry_load(loading, source + strlen(REGISTRY_PREFIX), error);
    else if (!g_str_equal(path, "-") && !g_file_test(path, G_FILE_TEST_EXISTS))
        error_set(error, ERR_NOT_FOUND,
                  "there is no such file or folder; an image in a registry starts with " REGISTRY_PREFIX);
    else
        load_local(&loading, path, tag, error);
    if (!*error && tree_is_empty(loading.tree))
        error_set(error, ERR_INVALID, "it has no files");
    if (*error)
        g_clear_pointer(&loading.tree, tree_free);
    return loading.tree;
}
