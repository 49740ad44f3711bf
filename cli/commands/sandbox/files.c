/* The commands for the files of a runner. */
#include "cli/commands/runners/runners.h"
#include "cli/commands/sandbox/copy.h"
#include "cli/commands/shared/commands.h"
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
#define ADDRESS(request, cli, remote)                                                                        \
    ((request).name = (remote).name, (request).user = cli_option(cli, "user"),                               \
     (request).path = binary_from_string((remote).path))

static gboolean stat_file(Cli *cli, GError **error)
{
    Api__StatFileRequest request = API__STAT_FILE_REQUEST__INIT;
    RemotePath remote;
    if (!remote_path_parse(cli, cli->operands[0], &remote, error))
        return FALSE;
    ADDRESS(request, cli, remote);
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
    RemotePath remote;
    if (!remote_path_parse(cli, cli->operands[0], &remote, error) || !runner_fetch(cli, remote.name, error))
        return FALSE;
    ADDRESS(request, cli, remote);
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
static gboolean call_once(Cli *cli, const char *method, const void *request, RemotePath remote,
                          GError **error)
{
    if (!runner_fetch(cli, remote.name, error) ||
        !rpc_call(cli->channel, method, request, 0, cli->arena, error))
        return FALSE;
    json_t *result = json_pack("{ss}", "name", remote.name);
    set_path(result, "path", binary_from_string(remote.path));
    output_result(cli, result, NULL);
    return TRUE;
}

static gboolean make_folder(Cli *cli, GError **error)
{
    Api__MakeFolderRequest request = API__MAKE_FOLDER_REQUEST__INIT;
    RemotePath remote;
    if (!remote_path_parse(cli, cli->operands[0], &remote, error))
        return FALSE;
    ADDRESS(request, cli, remote);
    return call_once(cli, "MakeFolder", &request, remote, error);
}

static gboolean rename_file(Cli *cli, GError **error)
{
    Api__RenameFileRequest request = API__RENAME_FILE_REQUEST__INIT;
    RemotePath remote;
    if (!remote_path_parse(cli, cli->operands[0], &remote, error))
        return FALSE;
    ADDRESS(request, cli, remote);
    const char *prefix = arena_printf(cli->arena, "%s:", remote.name), *path = cli->operands[1];
    request.new_path = binary_from_string(g_str_has_prefix(path, prefix) ? path + strlen(prefix) : path);
    return call_once(cli, "RenameFile", &request, remote, error);
}

static gboolean remove_file(Cli *cli, GError **error)
{
    Api__RemoveFileRequest request = API__REMOVE_FILE_REQUEST__INIT;
    RemotePath remote;
    if (!remote_path_parse(cli, cli->operands[0], &remote, error))
        return FALSE;
    ADDRESS(request, cli, remote);
    request.recursive = cli_flag(cli, "recursive");
    return call_once(cli, "RemoveFile", &request, remote, error);
}

const Command file_commands[] = {
    { .name = "cp",
      .operands = "SOURCE DESTINATION",
      .least = 2,
      .most = 2,
      .summary = "Copy a file or a folder; one side is NAME:PATH",
      .run = copy_command,
      .options = OPTIONS(USER_OPTION) },
    { .name = "file read",
      .operands = "NAME:PATH",
      .least = 1,
      .most = 1,
      .summary = "Print a file",
      .run = copy_to_stdout,
      .options = OPTIONS(USER_OPTION, { "from", "OFFSET", "Leave out this many bytes" }) },
    { .name = "file write",
      .operands = "NAME:PATH",
      .least = 1,
      .most = 1,
      .summary = "Replace a file by stdin, and make the folders above it",
      .run = copy_from_stdin,
      .options = OPTIONS(USER_OPTION) },
    { .name = "file stat",
      .operands = "NAME:PATH",
      .least = 1,
      .most = 1,
      .summary = "Describe a file",
      .run = stat_file,
      .options = OPTIONS(USER_OPTION, { "follow", NULL, "For a link, what it leads to", .letter = 'L' }) },
    { .name = "file list",
      .operands = "NAME:PATH",
      .least = 1,
      .most = 1,
      .summary = "List a folder",
      .run = list_files,
      .options = OPTIONS(USER_OPTION) },
    { .name = "file mkdir",
      .operands = "NAME:PATH",
      .least = 1,
      .most = 1,
      .summary = "Make a folder, and those above it",
      .run = make_folder,
      .options = OPTIONS(USER_OPTION) },
    { .name = "file rename",
      .operands = "NAME:PATH NEW_PATH",
      .least = 2,
      .most = 2,
      .summary = "Rename a file or a folder",
      .run = rename_file,
      .options = OPTIONS(USER_OPTION) },
    { .name = "file remove",
      .operands = "NAME:PATH",
      .least = 1,
      .most = 1,
      .summary = "Remove a file or an empty folder",
      .run = remove_file,
      .options =
          OPTIONS(USER_OPTION, { "recursive", NULL, "A folder with all that it holds", .letter = 'r' }) },
    { NULL },
};
