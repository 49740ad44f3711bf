/* Between the entries of a transfer and the FileParts of the API. */
#pragma once
#include "common/base/message.h"
#include "common/transfer/transfer.h"
#include "torpor/v1/files.pb-c.h"

/* Both copy into the arena. ERR_INVALID for a path that no file can have. */
gboolean entry_from_info(FileEntry *entry, const Api__FileInfo *info, Arena *arena, GError **error);
char *path_from_binary(Binary path, Arena *arena, GError **error);

/* The parts of one message. A zeroed one is empty, and so is one that has been cleared. */
typedef struct {
    Arena *arena;
    Api__FilePart **parts;
    size_t n_parts, size_bytes;
} Parcel;

void parcel_add_entry(Parcel *parcel, const FileEntry *entry);
void parcel_add_data(Parcel *parcel, const void *data, size_t size);
gboolean parcel_is_full(const Parcel *parcel);
void parcel_clear(Parcel *parcel);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parcel, parcel_clear)

/* The code that callers can expect for an errno of the sandbox, or of a file that the user has named. */
ErrorCode code_of_cause(int cause);
/* Is FALSE. */
gboolean fail_with_fault(GError **error, const Fault *fault);
