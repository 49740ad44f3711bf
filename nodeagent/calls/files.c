/* A child of init does the work, so no path of a sandbox is ever followed out here. */
#include "common/file_parts/file_parts.h"
#include "nodeagent/calls/call.h"

typedef struct {
    WireFiles wire;
    const char *user;
    Binary path, other_path;
} Order;

static void append_string(GByteArray *strings, Binary text)
{
    if (text.len)
        g_byte_array_append(strings, text.data, text.len);
    g_byte_array_append(strings, (const uint8_t *)"", 1);
}

/* The end of the connection is that of the child, which need not be that of the sandbox. */
static gboolean receive(Link *link, int64_t deadline, LinkFrame *frame, GError **error)
{
    if (link_receive(link, deadline, frame, error) || !error_is(*error, ERR_UNAVAILABLE))
        return !*error;
    g_clear_error(error);
    return fail(error, ERR_UNAVAILABLE,
                "the runner has stopped, or the process that handles the files was killed");
}

static gboolean expect(Link *link, WireType type, GError **error)
{
    LinkFrame frame;
    return receive(link, FOREVER, &frame, error) && link_unpack(&frame, type, NULL, 0, error);
}

static Link *begin(const SandboxCall *call, Order order, GError **error)
{
    g_autoptr(GByteArray) strings = g_byte_array_new();
    append_string(strings, binary_from_string(user_of(call->assignment, order.user, &order.wire.flags)));
    append_string(strings, order.path);
    append_string(strings, order.other_path);
    g_autoptr(Link) link = link_open(call->folder, error);
    return link &&
                   link_send(link, WIRE_FILES, binary_of(order.wire), (Binary){ strings->len, strings->data },
                             error) &&
                   expect(link, WIRE_STARTED, error)
               ? g_steal_pointer(&link)
               : NULL;
}

static gboolean carry_out(const SandboxCall *call, Order order, const void *response, GError **error)
{
    g_autoptr(Link) link = begin(call, order, error);
    return link && expect(link, WIRE_END, error) && call_reply(call, response);
}

CALL_HANDLER(call_make_folder)
{
    const Api__MakeFolderRequest *request = first;
    return carry_out(
        call, (Order){ .wire = { WIRE_FILE_MAKE_FOLDER }, .user = request->user, .path = request->path },
        &(Api__MakeFolderResponse)API__MAKE_FOLDER_RESPONSE__INIT, error);
}

CALL_HANDLER(call_rename_file)
{
    const Api__RenameFileRequest *request = first;
    return carry_out(call,
                     (Order){ .wire = { WIRE_FILE_RENAME },
                              .user = request->user,
                              .path = request->path,
                              .other_path = request->new_path },
                     &(Api__RenameFileResponse)API__RENAME_FILE_RESPONSE__INIT, error);
}

CALL_HANDLER(call_remove_file)
{
    const Api__RemoveFileRequest *request = first;
    Order order = { .wire = { WIRE_FILE_REMOVE, request->recursive ? WIRE_RECURSIVE : 0 },
                    .user = request->user,
                    .path = request->path };
    return carry_out(call, order, &(Api__RemoveFileResponse)API__REMOVE_FILE_RESPONSE__INIT, error);
}

/* ---- Out of the sandbox */

static gboolean add_frame(FilePartBatch *parcel, const LinkFrame *frame, GError **error)
{
    WireEntry wire;
    if (frame->type == WIRE_DATA) {
        file_part_batch_add_data(parcel, frame->body.data, frame->body.len);
        return TRUE;
    }
    if (!link_unpack(frame, WIRE_ENTRY, &wire, sizeof wire, error))
        return FALSE;
    const char *path = (char *)frame->body.data + sizeof wire,
               *end = (char *)frame->body.data + frame->body.len;
    const char *path_end = memchr(path, 0, end - path);
    if (!path_end || !memchr(path_end + 1, 0, end - path_end - 1))
        return fail(error, ERR_UNAVAILABLE, "the sandbox has sent a malformed entry");
    file_part_batch_add_entry(parcel, &(FileEntry){ .path = path,
                                                    .target = path_end + 1,
                                                    .kind = MIN(wire.kind, ENTRY_SPECIAL),
                                                    .mode = wire.mode & ALLPERMS,
                                                    .uid = wire.uid,
                                                    .gid = wire.gid,
                                                    .size_bytes = wire.size_bytes,
                                                    .modify_time_ns = wire.modify_time_ns });
    return TRUE;
}

/* Fills the parcel, and returns whether more is to come. */
static gboolean gather(Link *link, FilePartBatch *parcel, GError **error)
{
    file_part_batch_clear(parcel);
    for (LinkFrame frame; !file_part_batch_is_full(parcel);)
        if (!receive(link, FOREVER, &frame, error) || frame.type == WIRE_END ||
            !add_frame(parcel, &frame, error))
            return FALSE;
    return TRUE;
}

CALL_HANDLER(call_read_file)
{
    const Api__ReadFileRequest *request = first;
    Order order = { .wire = { WIRE_FILE_READ, request->recursive ? WIRE_RECURSIVE : 0, request->offset },
                    .user = request->user,
                    .path = request->path };
    g_autoptr(Link) link = begin(call, order, error);
    g_auto(FilePartBatch) parcel = { 0 };
    Api__ReadFileResponse response = API__READ_FILE_RESPONSE__INIT;
    for (gboolean has_more = link != NULL; has_more && call_send(call, &response, error);) {
        has_more = gather(link, &parcel, error);
        response.parts = parcel.parts;
        response.n_parts = parcel.n_parts;
    }
    return !*error && call_reply(call, &response);
}

CALL_HANDLER(call_list_files)
{
    const Api__ListFilesRequest *request = first;
    g_autoptr(Link) link = begin(
        call, (Order){ .wire = { WIRE_FILE_LIST }, .user = request->user, .path = request->path }, error);
    g_auto(FilePartBatch) parcel = { 0 };
    for (gboolean has_more = link != NULL; has_more;) {
        Api__ListFilesResponse response = API__LIST_FILES_RESPONSE__INIT;
        has_more = gather(link, &parcel, error);
        for (size_t i = 0; i < parcel.n_parts; i++)
            if (parcel.parts[i]->info)
                message_append(parcel.arena, &response, files, parcel.parts[i]->info);
        if (*error || !call_send(call, &response, error))
            return FALSE;
    }
    return link != NULL;
}

CALL_HANDLER(call_stat_file)
{
    const Api__StatFileRequest *request = first;
    Order order = { .wire = { WIRE_FILE_STAT, request->follow ? WIRE_FOLLOW : 0 },
                    .user = request->user,
                    .path = request->path };
    g_autoptr(Link) link = begin(call, order, error);
    g_auto(FilePartBatch) parcel = { 0 };
    LinkFrame frame;
    return link && receive(link, FOREVER, &frame, error) && link_unpack(&frame, WIRE_ENTRY, NULL, 0, error) &&
           add_frame(&parcel, &frame, error) && call_reply(call, parcel.parts[0]->info);
}

/* ---- Into it */

static gboolean pack_part(GByteArray *frames, const Api__FilePart *part, Arena *arena, GError **error)
{
    FileEntry entry;
    if (part->info) {
        if (!entry_from_info(&entry, part->info, arena, error))
            return FALSE;
        WireEntry wire = { .kind = entry.kind, .mode = entry.mode, .modify_time_ns = entry.modify_time_ns };
        g_autoptr(GByteArray) strings = g_byte_array_new();
        append_string(strings, part->info->path);
        append_string(strings, part->info->target);
        link_pack(frames, WIRE_ENTRY, binary_of(wire), (Binary){ strings->len, strings->data });
    }
    for (size_t at = 0; at < part->data.len; at += WIRE_ANSWER_BYTES)
        link_pack(frames, WIRE_DATA,
                  (Binary){ MIN(part->data.len - at, WIRE_ANSWER_BYTES), part->data.data + at }, NO_BINARY);
    return TRUE;
}

/* Sets `is_over` after the last message, or once the sandbox has stopped reading because it has something to
 * say. */
static gboolean pass_on(Link *link, const Api__WriteFileRequest *request, Api__WriteFileResponse *tally,
                        gboolean *is_over, GError **error)
{
    if (!request)
        return !*error && fail(error, ERR_INVALID, "the requests have stopped before one with `end`");
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GByteArray) frames = g_byte_array_new();
    for (size_t i = 0; i < request->n_parts; i++) {
        if (!pack_part(frames, request->parts[i], arena, error))
            return FALSE;
        tally->entries += request->parts[i]->info != NULL;
        tally->size_bytes += request->parts[i]->data.len;
    }
    if (request->end)
        link_pack(frames, WIRE_END, NO_BINARY, NO_BINARY);
    g_autoptr(GError) ignored = NULL;
    *is_over = !link_send_packed(link, frames, &ignored) || request->end;
    return TRUE;
}

CALL_HANDLER(call_write_file)
{
    const Api__WriteFileRequest *request = first;
    Order order = { .wire = { WIRE_FILE_WRITE, request->parents ? WIRE_PARENTS : 0 },
                    .user = request->user,
                    .path = request->path,
                    .other_path = request->name_in_folder };
    g_autoptr(Link) link = begin(call, order, error);
    Api__WriteFileResponse tally = API__WRITE_FILE_RESPONSE__INIT;
    gboolean is_over = FALSE;
    gboolean ok = link && call_send(call, NULL, error) && pass_on(link, request, &tally, &is_over, error);
    while (ok && !is_over) {
        g_autoptr(Arena) arena = arena_new();
        const Api__WriteFileRequest *next = call_receive(call, arena, error);
        ok = pass_on(link, next, &tally, &is_over, error);
    }
    tally.entries = MAX(tally.entries, 1);
    return !*error && expect(link, WIRE_END, error) && call_reply(call, &tally);
}
