/* Copies a file or a tree as a stream of entries, depth first, each file followed by its data. It needs only
 * libc, since torpor-init uses it. Everything here blocks. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#define TRANSFER_DEPTH 256
/* The most data that a sink gets at once. */
#define TRANSFER_CHUNK_BYTES (256U << 10)
#define NO_MODE UINT32_MAX

/* The values are those of the API's FileKind. */
typedef enum {
    ENTRY_FILE,
    ENTRY_FOLDER,
    ENTRY_SYMLINK,
    ENTRY_HARD_LINK,
    ENTRY_SPECIAL,
} EntryKind;

/* As the API's FileInfo. */
typedef struct {
    const char *path, *target;
    uint32_t kind, mode, uid, gid;
    uint64_t size_bytes;
    int64_t modify_time_ns;
} FileEntry;

/* What has failed. The text may hold any byte of a file's name. */
typedef struct {
    int cause; /* An errno. */
    char text[1024];
} Fault;

/* Sets the fault and returns false. `path` is relative to `root`, and may be empty. If `problem` is NULL, the
 * text describes the errno. */
bool fault_set(Fault *fault, int cause, const char *root, const char *path, const char *problem);

/* Describes `name` in a folder. The entry borrows `target`, and has no path. False sets errno. */
bool file_describe(int folder, const char *name, bool follow, FileEntry *entry, char target[PATH_MAX],
                   struct stat *status);

/* ---- Sending */

/* When a function of the sink fails, the sender fails too, and does not set the fault. */
typedef struct {
    bool (*entry)(void *context, const FileEntry *entry);
    bool (*data)(void *context, const void *data, size_t size);
    void *context;
} Sink;

/* Links are not followed, except `root` itself. `offset` applies to a single file. */
bool transfer_send(const char *root, bool recursive, uint64_t offset, const Sink *sink, Fault *fault);

/* ---- Receiving
 *
 * The stream may be hostile: nothing outside the destination is changed. No link is followed but those in
 * the destination's own path, and a folder that was there keeps its mode. */

typedef struct Receiver Receiver;

/* If `name` is not empty and the destination is a folder, the stream goes to that name in there. Of each
 * mode, only the bits in `mode_mask` are kept. */
Receiver *receiver_new(const char *destination, const char *name, mode_t mode_mask, Fault *fault);
bool receiver_take_entry(Receiver *receiver, const FileEntry *entry);
bool receiver_take_data(Receiver *receiver, const void *data, size_t size);
bool receiver_finish(Receiver *receiver);
/* Removes a file that is not complete, and keeps the file that it would have replaced. */
void receiver_free(Receiver *receiver);
