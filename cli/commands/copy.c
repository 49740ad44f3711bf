#include "cli/commands/copy.h"

#include <signal.h>
#include <unistd.h>

#include "cli/commands/runners.h"
#include "cli/shell/output.h"
#include "common/base/text.h"
#include "common/parts/parts.h"

typedef struct {
    Cli *cli;
    RpcCall *call;
    uint64_t entries, size_bytes;
    /* These two are used only by an upload. */
    Api__WriteFileRequest request;
    Parcel parcel;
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
    return strchr(operand, ':') && address_check(address, NULL) && !g_file_test(region, G_FILE_TEST_IS_DIR);
}

gboolean place_parse(Cli *cli, char *operand, Place *place, GError **error)
{
    if (!is_remote(operand))
        return fail(error, ERR_INVALID, "\"%s\" is not NAME:PATH", operand);
    char *colon = strchr(operand, ':');
    *place = (Place){ arena_printf(cli->arena, "%.*s", (int)(colon - operand), operand),
                      colon[1] ? colon + 1 : "." };
    return address_check(place->name, error);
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
    gboolean ok = rpc_send(copy->call, &copy->request, NULL);
    copy->request = (Api__WriteFileRequest)API__WRITE_FILE_REQUEST__INIT;
    parcel_clear(&copy->parcel);
    show_progress(copy);
    return ok;
}

static bool send_entry(void *arg, const FileEntry *entry)
{
    Copy *copy = arg;
    count(copy, entry, 0);
    parcel_add_entry(&copy->parcel, entry);
    return !parcel_is_full(&copy->parcel) || flush(copy, FALSE);
}

static bool send_data(void *arg, const void *data, size_t size)
{
    Copy *copy = arg;
    count(copy, NULL, size);
    parcel_add_data(&copy->parcel, data, size);
    return !parcel_is_full(&copy->parcel) || flush(copy, FALSE);
}

static bool send_stdin(Copy *copy, Fault *fault)
{
    g_autofree char *chunk = g_malloc(TRANSFER_CHUNK_BYTES);
    for (ssize_t size; (size = read(STDIN_FILENO, chunk, TRANSFER_CHUNK_BYTES));)
        if (size < 0 ? !fault_set(fault, errno, "stdin", "", NULL) : !send_data(copy, chunk, size))
            return false;
    return true;
}

/* `source` is NULL for stdin. If reading the source fails, the call is cancelled, and the runner keeps the
 * file that it had. */
static gboolean upload(Cli *cli, const char *source, Place place, GError **error)
{
    if (!runner_fetch(cli, place.name, error))
        return FALSE;
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "WriteFile", NULL, 0);
    Copy copy = { cli, call, .request = API__WRITE_FILE_REQUEST__INIT };
    copy.request.name = place.name;
    copy.request.user = cli_option(cli, "user");
    copy.request.path = binary_from_string(place.path);
    copy.request.name_in_folder = binary_from_string(source ? name_of(source, cli->arena) : "");
    copy.request.parents = !source;
    Fault fault = { 0 };
    progress_begin("Copying");
    if (source ? transfer_send(source, true, 0, &(Sink){ send_entry, send_data, &copy }, &fault)
               : send_stdin(&copy, &fault))
        flush(&copy, TRUE);
    parcel_clear(&copy.parcel);
    if (fault.cause)
        return fail_with_fault(error, &fault);
    rpc_close_send(call);
    return client_receive(cli, call, error) ? show_result(&copy) : fail_in(error, "%s: ", place.name);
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
    return !receiver || ((!part->info || receiver_take_entry(receiver, &entry)) &&
                         receiver_take_data(receiver, part->data.data, part->data.len));
}

static gboolean receive_all(Copy *copy, Receiver *receiver, const char *name, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ReadFileResponse *response = rpc_receive(copy->call, arena, error);
        if (!response)
            return *error ? fail_in(error, "%s: ", name) : !receiver || receiver_finish(receiver);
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
static gboolean download(Cli *cli, Place place, const char *destination, uint64_t offset, GError **error)
{
    Api__ReadFileRequest request = API__READ_FILE_REQUEST__INIT;
    request.name = place.name;
    request.user = cli_option(cli, "user");
    request.path = binary_from_string(place.path);
    request.recursive = destination != NULL;
    request.offset = offset;
    if (!runner_fetch(cli, place.name, error))
        return FALSE;
    Fault fault = { 0 };
    Receiver *receiver =
        destination ? receiver_new(destination, name_of(place.path, cli->arena), ACCESSPERMS, &fault) : NULL;
    if (fault.cause)
        return fail_with_fault(error, &fault);
    if (receiver) { /* On a signal, a half-written file is removed before the process exits. */
        loop_on_signal(SIGINT, interrupt, coro_self());
        loop_on_signal(SIGTERM, interrupt, coro_self());
    }
    progress_begin("Copying");
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "ReadFile", &request, 0);
    Copy copy = { cli, call };
    gboolean ok = receive_all(&copy, receiver, place.name, error);
    g_clear_pointer(&receiver, receiver_free);
    if (!ok)
        return !*error && fail_with_fault(error, &fault);
    return !destination || show_result(&copy);
}

gboolean copy(Cli *cli, GError **error)
{
    char *source = cli->operands[0], *destination = cli->operands[1];
    Place place;
    if (is_remote(source) == is_remote(destination))
        return fail(
            error, ERR_INVALID,
            "one side must be NAME:PATH, and the other a path here; put ./ before one that has a colon");
    if (is_remote(source))
        return place_parse(cli, source, &place, error) &&
               download(cli, place, g_str_equal(destination, "-") ? NULL : destination, 0, error);
    return place_parse(cli, destination, &place, error) &&
           upload(cli, g_str_equal(source, "-") ? NULL : source, place, error);
}

gboolean copy_to_stdout(Cli *cli, GError **error)
{
    Place place;
    uint64_t offset = 0;
    return place_parse(cli, cli->operands[0], &place, error) &&
           cli_number(cli, "from", 0, INT64_MAX, &offset, error) && download(cli, place, NULL, offset, error);
}

gboolean copy_from_stdin(Cli *cli, GError **error)
{
    Place place;
    return place_parse(cli, cli->operands[0], &place, error) && upload(cli, NULL, place, error);
}
