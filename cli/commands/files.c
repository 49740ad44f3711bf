/* The commands for the files of a runner. */
#include "cli/commands/commands.h"
#include "cli/commands/copy.h"
#include "cli/commands/runners.h"
#include "cli/shell/output.h"

#define COLUMNS "mode kind uid gid size_bytes modified name target"

/* A path that is not UTF-8 is given twice: approximately as text, and exactly in Base64. */
static void set_path(json_t *object, const char *key, Binary path)
{
    const char *data = path.len ? (const char *)path.data : "";
    g_autofree char *text = g_utf8_make_valid(data, (gssize)path.len);
    json_object_set_new(object, key, json_string(text));
    if (!g_utf8_validate_len(data, path.len, NULL)) {
        g_autofree char *exact = g_base64_encode(path.data, path.len),
                        *exact_key = g_strconcat(key, "_b64", NULL);
        json_object_set_new(object, exact_key, json_string(exact));
    }
}

static json_t *describe(const Api__FileInfo *info, Binary name)
{
    json_t *object = json_object();
    set_path(object, "name", name);
    json_object_update_new(
        object, json_pack("{ss so sI sI sI so}", "kind", enum_word(&api__file_kind__descriptor, info->kind),
                          "mode", json_sprintf("%04o", info->mode), "uid", (json_int_t)info->uid, "gid",
                          (json_int_t)info->gid, "size_bytes", (json_int_t)info->size_bytes, "modified",
                          json_time(info->modify_time_ns / 1000)));
    set_path(object, "target", info->target);
    return object;
}

/* Fills in the fields that every file request has. */
#define ADDRESS(request, cli, place)                                                                         \
    ((request).name = (place).name, (request).user = cli_option(cli, "user"),                                \
     (request).path = binary_from_string((place).path))

static gboolean stat_file(Cli *cli, GError **error)
{
    Api__StatFileRequest request = API__STAT_FILE_REQUEST__INIT;
    Place place;
    if (!place_parse(cli, cli->operands[0], &place, error))
        return FALSE;
    ADDRESS(request, cli, place);
    request.follow = cli_flag(cli, "follow");
    const Api__FileInfo *info = client_call(cli, "StatFile", &request, error);
    if (info)
        output_fields(cli, describe(info, request.path));
    return info != NULL;
}

static int compare_names(const void *first, const void *second)
{
    Binary a = (*(Api__FileInfo *const *)first)->path, b = (*(Api__FileInfo *const *)second)->path;
    int order = a.len && b.len ? memcmp(a.data, b.data, MIN(a.len, b.len)) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static gboolean list_files(Cli *cli, GError **error)
{
    Api__ListFilesRequest request = API__LIST_FILES_REQUEST__INIT;
    Place place;
    if (!place_parse(cli, cli->operands[0], &place, error) || !runner_fetch(cli, place.name, error))
        return FALSE;
    ADDRESS(request, cli, place);
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "ListFiles", &request, 0);
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    for (const Api__ListFilesResponse *response; (response = rpc_receive(call, cli->arena, error));)
        for (size_t i = 0; i < response->n_files; i++)
            g_ptr_array_add(files, response->files[i]);
    g_ptr_array_sort(files, compare_names);
    g_autoptr(Table) table = table_new(cli, COLUMNS);
    for (guint i = 0; i < files->len && !*error; i++)
        table_add(table, describe(files->pdata[i], ((Api__FileInfo *)files->pdata[i])->path));
    return !*error && table_print(table);
}

/* The call is not retried, because a second attempt could fail on what the first has already done. */
static gboolean call_once(Cli *cli, const char *method, const void *request, Place place, GError **error)
{
    if (!runner_fetch(cli, place.name, error) ||
        !rpc_call(cli->channel, method, request, 0, cli->arena, error))
        return FALSE;
    json_t *result = json_pack("{ss}", "name", place.name);
    set_path(result, "path", binary_from_string(place.path));
    output_result(cli, result, NULL);
    return TRUE;
}

static gboolean make_folder(Cli *cli, GError **error)
{
    Api__MakeFolderRequest request = API__MAKE_FOLDER_REQUEST__INIT;
    Place place;
    if (!place_parse(cli, cli->operands[0], &place, error))
        return FALSE;
    ADDRESS(request, cli, place);
    return call_once(cli, "MakeFolder", &request, place, error);
}

static gboolean rename_file(Cli *cli, GError **error)
{
    Api__RenameFileRequest request = API__RENAME_FILE_REQUEST__INIT;
    Place place;
    if (!place_parse(cli, cli->operands[0], &place, error))
        return FALSE;
    ADDRESS(request, cli, place);
    const char *prefix = arena_printf(cli->arena, "%s:", place.name), *path = cli->operands[1];
    request.new_path = binary_from_string(g_str_has_prefix(path, prefix) ? path + strlen(prefix) : path);
    return call_once(cli, "RenameFile", &request, place, error);
}

static gboolean remove_file(Cli *cli, GError **error)
{
    Api__RemoveFileRequest request = API__REMOVE_FILE_REQUEST__INIT;
    Place place;
    if (!place_parse(cli, cli->operands[0], &place, error))
        return FALSE;
    ADDRESS(request, cli, place);
    request.recursive = cli_flag(cli, "recursive");
    return call_once(cli, "RemoveFile", &request, place, error);
}

const Command file_commands[] = {
    { "cp", "SOURCE DESTINATION", 2, 2, "Copy a file or a folder; one side is NAME:PATH", copy,
      OPTIONS(USER_OPTION) },
    { "file read", "NAME:PATH", 1, 1, "Print a file", copy_to_stdout,
      OPTIONS(USER_OPTION, { "from", "OFFSET", "Leave out this many bytes" }) },
    { "file write", "NAME:PATH", 1, 1, "Replace a file by stdin, and make the folders above it",
      copy_from_stdin, OPTIONS(USER_OPTION) },
    { "file stat", "NAME:PATH", 1, 1, "Describe a file", stat_file,
      OPTIONS(USER_OPTION, { "follow", NULL, "For a link, what it leads to", 'L' }) },
    { "file list", "NAME:PATH", 1, 1, "List a folder", list_files, OPTIONS(USER_OPTION) },
    { "file mkdir", "NAME:PATH", 1, 1, "Make a folder, and those above it", make_folder,
      OPTIONS(USER_OPTION) },
    { "file rename", "NAME:PATH NEW_PATH", 2, 2, "Rename a file or a folder", rename_file,
      OPTIONS(USER_OPTION) },
    { "file remove", "NAME:PATH", 1, 1, "Remove a file or an empty folder", remove_file,
      OPTIONS(USER_OPTION, { "recursive", NULL, "A folder with all that it holds", 'r' }) },
    { NULL },
};
