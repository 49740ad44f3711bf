/* Converts between the entries of a file transfer and the FileParts of the API. */
#pragma once
#include "common/base/message.h"
#include "common/transfer/transfer.h"
#include "torpor/v1/files.pb-c.h"

/* Both copy into the arena. ERR_INVALID for a path that no file can have. */
gboolean entry_from_info(FileEntry *entry, const Api__FileInfo *info, Arena *arena, GError **error);
char *path_from_binary(Binary path, Arena *arena, GError **error);

/* The FileParts for one message. A zeroed or cleared batch is empty. */
typedef struct {
    Arena *arena;
    Api__FilePart **parts;
    size_t n_parts, size_bytes;
} FilePartBatch;

void file_part_batch_add_entry(FilePartBatch *batch, const FileEntry *entry);
void file_part_batch_add_data(FilePartBatch *batch, const void *data, size_t size);
gboolean file_part_batch_is_full(const FilePartBatch *batch);
void file_part_batch_clear(FilePartBatch *batch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FilePartBatch, file_part_batch_clear)

/* Maps an errno from a sandbox, or from a file that the user has named, to the code that API callers get. */
ErrorCode error_code_of_errno(int cause);
/* Sets the error from the fault, and returns FALSE. */
gboolean fail_with_fault(GError **error, const Fault *fault);
