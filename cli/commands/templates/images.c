/* The commands for images, and `torpor rebase`. */
#include <locale.h>
#include <unistd.h>

#include "cli/commands/runners/runners.h"
#include "cli/commands/shared/commands.h"
#include "cli/importer/importer.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define COLUMNS "name size_bytes created digest source"

static json_t *describe(const Api__Image *image)
{
    const Api__ImageSettings *settings = image->settings;
    return json_pack("{ss ss sI sI so ss so ss}", "name", image->name, "digest", image->digest, "size_bytes",
                     (json_int_t)image->size_bytes, "entries", (json_int_t)image->entries, "created",
                     image->create_time_us ? json_time(image->create_time_us) : json_string(""), "source",
                     image->source, "env",
                     settings ? json_texts(settings->env, settings->n_env) : json_array(), "user",
                     settings ? settings->user : "");
}

typedef struct {
    RpcCall *call;
    Api__ImportImageRequest request;
    uint64_t sent_bytes;
    gboolean has_ended; /* The call has ended early, and its response says why. */
} Upload;

static gboolean send_part(void *arg, Binary data)
{
    Upload *upload = arg;
    g_autofree char *size = g_format_size_full(upload->sent_bytes += data.len, G_FORMAT_SIZE_IEC_UNITS);
    progress_update("Storing: %s", size);
    upload->request.data = data;
    upload->has_ended = !client_send(upload->call, &upload->request);
    upload->request = (Api__ImportImageRequest)API__IMPORT_IMAGE_REQUEST__INIT;
    return !upload->has_ended;
}

static const Api__Image *upload(Cli *cli, const Tree *tree, Api__ImageSettings *settings, GError **error)
{
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "ImportImage", NULL, 0);
    Upload upload = { .call = call, .request = API__IMPORT_IMAGE_REQUEST__INIT };
    upload.request.name = cli->operands[0];
    upload.request.source = arena_take(cli->arena, g_utf8_make_valid(cli->operands[1], -1));
    upload.request.settings = settings;
    if (tree_write_archive(tree, send_part, &upload, error)) {
        upload.request.end = TRUE;
        send_part(&upload, (Binary){ 0 });
    } else if (upload.has_ended) {
        g_clear_error(error);
    } else {
        return NULL;
    }
    rpc_close_send(call);
    return client_receive(cli, call, error);
}

static void report_layer(size_t layer, size_t layer_count)
{
    progress_update("Reading layer %zu of %zu", layer, layer_count);
}

static gboolean read_options(Cli *cli, ImportOptions *options, GError **error)
{
    *options = (ImportOptions){ .platform = *cli_option(cli, "platform") ? cli_option(cli, "platform")
                                                                         : importer_own_platform(),
                                .username = cli_option(cli, "username"),
                                .password = "",
                                .ca_file = cli_option(cli, "ca-file"),
                                .plain_http = cli_flag(cli, "plain-http"),
                                .report = report_layer };
    if (!*options->username)
        return TRUE;
    char *password = isatty(STDIN_FILENO) ? g_strdup(getpass("Password: ") ?: "")
                                          : fd_read_text(STDIN_FILENO, "stdin", error);
    options->password = password ? arena_take(cli->arena, password) : NULL;
    return password != NULL;
}

/* ListImages is called first, so that an unreachable cluster is noticed before the download. */
static gboolean import(Cli *cli, GError **error)
{
    ImportOptions options;
    Api__ImageSettings settings = API__IMAGE_SETTINGS__INIT;
    if (!name_check("image", cli->operands[0], error) || !read_options(cli, &options, error) ||
        !client_call(cli, "ListImages", &(Api__ListImagesRequest)API__LIST_IMAGES_REQUEST__INIT, error))
        return FALSE;
    uselocale(newlocale(LC_ALL_MASK, "C", NULL));
    progress_begin("Reading %s", cli->operands[1]);
    g_autoptr(Tree) tree = importer_load(cli->operands[1], &options, &settings, cli->arena, error);
    if (!tree)
        return fail_in(error, "%s: ", cli->operands[1]);
    Retry retry = { 0 };
    const Api__Image *image = NULL;
    do
        image = upload(cli, tree, &settings, error);
    while (client_retry(&retry, error));
    g_autoptr(Table) table = table_new(cli, COLUMNS);
    if (image)
        table_add(table, describe(image));
    return image && table_print(table);
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListImagesRequest request = API__LIST_IMAGES_REQUEST__INIT;
    g_autoptr(Table) table = table_new(cli, COLUMNS);
    g_autoptr(GPtrArray) images = client_list(cli, "ListImages", &request, "images", error);
    for (guint i = 0; images && i < images->len; i++)
        table_add(table, describe(images->pdata[i]));
    return images && table_print(table);
}

static gboolean delete_image(Cli *cli, GError **error)
{
    Api__DeleteImageRequest request = API__DELETE_IMAGE_REQUEST__INIT;
    request.name = cli->operands[0];
    if (!client_call(cli, "DeleteImage", &request, error))
        return FALSE;
    output_result(cli, json_pack("{ss sb}", "name", request.name, "deleted", TRUE), NULL);
    return TRUE;
}

static gboolean rebase(Cli *cli, GError **error)
{
    Api__RebaseRunnerRequest request = API__REBASE_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.image = cli->operands[1];
    progress_begin("Rebasing %s", request.name);
    const Api__RebaseRunnerResponse *response =
        read_wait_options(cli, &request.force, &request.deadline_ms, error)
            ? client_call(cli, "RebaseRunner", &request, error)
            : NULL;
    if (!response)
        return FALSE;
    json_t *resets = json_array();
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < response->n_resets; i++) {
        const Api__Reset *reset = response->resets[i];
        const char *change = reset->was_deleted ? "deleted" : "changed";
        g_autofree char *path = text_printable(reset->path.data, reset->path.len);
        json_array_append_new(resets, json_pack("{ss ss}", "path", path, "change", change));
        g_string_append_printf(text, "%s  %s\n", change, path);
    }
    if (response->reset_count > response->n_resets)
        g_string_append_printf(text, "and %" G_GUINT64_FORMAT " more\n",
                               response->reset_count - response->n_resets);
    g_string_append_printf(text, "%s is on image %s.", request.name, request.image);
    if (response->snapshot)
        g_string_append_printf(text, " %s `torpor rewind %s %" G_GUINT64_FORMAT "` goes back.",
                               response->reset_count ? "The changes above were reset." : "Nothing was reset.",
                               request.name, response->snapshot);
    output_result(cli,
                  json_pack("{ss ss sI sI so}", "name", request.name, "image", request.image, "snapshot",
                            (json_int_t)response->snapshot, "reset_count", (json_int_t)response->reset_count,
                            "resets", resets),
                  text->str);
    return TRUE;
}

const Command image_commands[] = {
    { .name = "image import",
      .operands = "NAME SOURCE",
      .least = 2,
      .most = 2,
      .summary = "Store an image from docker://, an OCI layout, an archive or a folder",
      .run = import,
      .options = OPTIONS({ "platform", "OS/ARCH", "That of the nodes, if it is not this machine's" },
                         { "username", "USER", "Log in to the registry; the password comes on stdin" },
                         { "ca-file", "FILE", "The roots to verify the registry with" },
                         { "plain-http", NULL, "Reach the registry without TLS" }) },
    { .name = "image list", .operands = "", .summary = "List images", .run = list },
    { .name = "image delete",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Delete an image; its runners go on",
      .run = delete_image },
    { .name = "rebase",
      .operands = "NAME IMAGE",
      .least = 2,
      .most = 2,
      .summary = "Move a runner to another image, with /workspace and its home folders",
      .run = rebase,
      .options = OPTIONS(WAIT_OPTIONS) },
    { NULL },
};
