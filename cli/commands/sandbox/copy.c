#include "cli/commands/sandbox/copy.h"

#include <signal.h>
#include <unistd.h>

#include "cli/commands/runners/runners.h"
#include "cli/shell/output.h"
#include "common/base/text.h"
#include "common/file_parts/file_parts.h"

typedef struct {
    Cli *cli;
    RpcCall *call;
    uint64_t entries, size_bytes;
    /* These two are used only by an upload. */
    Api__WriteFileRequest request;
    FilePartBatch parcel;
    Fault fault; /* Why reading or writing a local file has failed. */
} Copy;

/* As with scp, an operand is remote if it has a colon before any slash. REGION/NAME:PATH is remote too,
 * unless a local folder is named REGION. */
static gboolean is_remote(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    if (operand[length] != '/')
        return operand[length] == ':';
    g_autofree char *region = g_strndup(operand, length),
                    *address = g_strndup(operand, strcspn(operand, ":"));
    g_autoptr(GError) ignored = NULL;
    return strchr(operand, ':') && address_check(address, &ignored) &&
           !g_file_test(region, G_FILE_TEST_IS_DIR);
}

gboolean remote_path_parse(Cli *cli, char *operand, RemotePath *remote, GError **error)
{
    if (!is_remote(operand))
        return fail(error, ERR_INVALID, "\"%s\" is not NAME:PATH", operand);
    char *colon = strchr(operand, ':');
    *remote = (RemotePath){ .name = arena_printf(cli->arena, "%.*s", (int)(colon - operand), operand),
                            .path = colon[1] ? colon + 1 : "." };
    return address_check(remote->name, error);
}

/* Returns the name that the source gets in a destination folder. It is empty if only the source's content
 * is to be copied. */
static char *name_of(const char *source, Arena *arena)
{
    char *name = arena_take(arena, g_path_get_basename(source));
    return g_strv_contains((const char *[]){ ".", "..", "/", NULL }, name) ? "" : name;
}

static void count(Copy *copy, const FileEntry *entry, size_t size)
{
    if (entry && entry->kind == ENTRY_SPECIAL)
        output_notice("left out %s, which is a device, a socket or a FIFO", entry->path);
    copy->entries += entry && entry->kind != ENTRY_SPECIAL;
    copy->size_bytes += size;
}

static void show_progress(const Copy *copy)
{
    g_autofree char *size = g_format_size_full(copy->size_bytes, G_FORMAT_SIZE_IEC_UNITS);
    progress_update("Copying: %s", size);
}

static gboolean show_result(const Copy *copy)
{
    output_result(copy->cli,
                  json_pack("{sI sI}", "entries", (json_int_t)MAX(copy->entries, 1), "size_bytes",
                            (json_int_t)copy->size_bytes),
                  NULL);
    return TRUE;
}

/* ---- Into a runner */

static bool flush(Copy *copy, gboolean is_last)
{
    copy->request.parts = copy->parcel.parts;
    copy->request.n_parts = copy->parcel.n_parts;
    copy->request.end = is_last;
    gboolean ok = client_send(copy->call, &copy->request);
    copy->request = (Api__WriteFileRequest)API__WRITE_FILE_REQUEST__INIT;
    file_part_batch_clear(&copy->parcel);
    show_progress(copy);
    return ok;
}

static bool send_entry(void *arg, const FileEntry *entry)
{
    Copy *copy = arg;
    count(copy, entry, 0);
    file_part_batch_add_entry(&copy->parcel, entry);
    return !file_part_batch_is_full(&copy->parcel) || flush(copy, FALSE);
}

static bool send_data(void *arg, const void *data, size_t size)
{
    Copy *copy = arg;
    count(copy, NULL, size);
    file_part_batch_add_data(&copy->parcel, data, size);
    return !file_part_batch_is_full(&copy->parcel) || flush(copy, FALSE);
}

static bool send_stdin(Copy *copy)
{
    g_autofree char *chunk = g_malloc(TRANSFER_CHUNK_BYTES);
    for (ssize_t size; (size = read(STDIN_FILENO, chunk, TRANSFER_CHUNK_BYTES));)
        if (size < 0 ? !fault_set(&copy->fault, errno, "stdin", "", NULL) : !send_data(copy, chunk, size))
            return false;
    return true;
}

/* `source` is NULL for stdin. If reading the source fails, the call is cancelled, and the runner keeps the
 * file that it had. */
static gboolean upload(Cli *cli, const char *source, RemotePath remote, GError **error)
{
    if (!runner_fetch(cli, remote.name, error))
        return FALSE;
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "WriteFile", NULL, 0);
    Copy copy = { .cli = cli, .call = call, .request = API__WRITE_FILE_REQUEST__INIT };
    copy.request.name = remote.name;
    copy.request.user = cli_option(cli, "user");
    copy.request.path = binary_from_string(remote.path);
    copy.request.name_in_folder = binary_from_string(source ? name_of(source, cli->arena) : "");
    copy.request.parents = !source;
    progress_begin("Copying");
    if (source
            ? transfer_send(source, true, 0,
                            &(Sink){ .entry = send_entry, .data = send_data, .context = &copy }, &copy.fault)
            : send_stdin(&copy))
        flush(&copy, TRUE);
    file_part_batch_clear(&copy.parcel);
    if (copy.fault.cause)
        return fail_with_fault(error, &copy.fault);
    rpc_close_send(call);
    return client_receive(cli, call, error) ? show_result(&copy) : fail_in(error, "%s: ", remote.name);
}

/* ---- Out of a runner */

/* With no receiver, the data goes to stdout. */
static gboolean take_part(Copy *copy, Receiver *receiver, const Api__FilePart *part, Arena *arena,
                          GError **error)
{
    FileEntry entry;
    if (part->info && !entry_from_info(&entry, part->info, arena, error))
        return FALSE;
    count(copy, part->info ? &entry : NULL, part->data.len);
    if (!receiver)
        output_bytes(STDOUT_FILENO, part->data.data, part->data.len);
    return !receiver ||
           ((!part->info || receiver_take_entry(receiver, &entry)) &&
            receiver_take_data(receiver, part->data.data, part->data.len)) ||
           fail_with_fault(error, &copy->fault);
}

static gboolean receive_all(Copy *copy, Receiver *receiver, const char *name, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ReadFileResponse *response = rpc_receive(copy->call, arena, error);
        if (*error)
            return fail_in(error, "%s: ", name);
        if (!response)
            return !receiver || receiver_finish(receiver) || fail_with_fault(error, &copy->fault);
        for (size_t i = 0; i < response->n_parts; i++)
            if (!take_part(copy, receiver, response->parts[i], arena, error))
                return FALSE;
        if (receiver)
            show_progress(copy);
    }
}

static void interrupt(void *coro)
{
    coro_cancel(coro);
}

/* `destination` is NULL for stdout. The setuid and setgid bits are dropped, since the sandbox is not
 * trusted. */
static gboolean download(Cli *cli, RemotePath remote, const char *destination, uint64_t offset,
                         GError **error)
{
    Api__ReadFileRequest request = API__READ_FILE_REQUEST__INIT;
    request.name = remote.name;
    request.user = cli_option(cli, "user");
    request.path = binary_from_string(remote.path);
    request.recursive = destination != NULL;
    request.offset = offset;
    if (!runner_fetch(cli, remote.name, error))
        return FALSE;
    Copy copy = { .cli = cli };
    Receiver *receiver =
        destination ? receiver_new(destination, name_of(remote.path, cli->arena), ACCESSPERMS, &copy.fault)
                    : NULL;
    if (copy.fault.cause)
        return fail_with_fault(error, &copy.fault);
    if (receiver) { /* On a signal, a half-written file is removed before the process exits. */
        loop_on_signal(SIGINT, interrupt, coro_self());
        loop_on_signal(SIGTERM, interrupt, coro_self());
    }
    progress_begin("Copying");
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "ReadFile", &request, 0);
    copy.call = call;
    gboolean ok = receive_all(&copy, receiver, remote.name, error);
    g_clear_pointer(&receiver, receiver_free);
    return ok && (!destination || show_result(&copy));
}

gboolean copy_command(Cli *cli, GError **error)
{
    char *source = cli->operands[0], *destination = cli->operands[1];
    RemotePath remote;
    if (is_remote(source) == is_remote(destination))
        return fail(
            error, ERR_INVALID,
            "one side must be NAME:PATH, and the other a path here; put ./ before one that has a colon");
    if (is_remote(source))
        return remote_path_parse(cli, source, &remote, error) &&
               download(cli, remote, g_str_equal(destination, "-") ? NULL : destination, 0, error);
    return remote_path_parse(cli, destination, &remote, error) &&
           upload(cli, g_str_equal(source, "-") ? NULL : source, remote, error);
}

gboolean copy_to_stdout(Cli *cli, GError **error)
{
    RemotePath remote;
    uint64_t offset = 0;
    return remote_path_parse(cli, cli->operands[0], &remote, error) &&
           cli_number(cli, "from", 0, INT64_MAX, &offset, error) &&
           download(cli, remote, NULL, offset, error);
}

gboolean copy_from_stdin(Cli *cli, GError **error)
{
    RemotePath remote;
    return remote_path_parse(cli, cli->operands[0], &remote, error) && upload(cli, NULL, remote, error);
}
