/* Bytes that are pulled from somewhere. Reading may yield or block. */
#pragma once
#include "common/rootfs/rootfs.h"

typedef struct Stream Stream;
struct Stream {
    /* The data lasts until the next call, and is empty at the end. */
    gboolean (*read)(Stream *stream, Binary *data, GError **error);
    void (*clear)(Stream *stream);
};

void stream_free(Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)

Stream *stream_of_file(const char *path, GError **error);
/* It borrows the descriptor. */
Stream *stream_of_range(int fd, uint64_t offset, uint64_t size);

/* These take the stream that they read. The first undoes gzip, zstd, xz or bzip2, if it finds one. */
Stream *stream_decompressed(Stream *inner);
/* At its end, it fails unless the bytes had that digest: "sha256:HEX" or "sha512:HEX". */
Stream *stream_verified(Stream *inner, const char *digest);
gboolean digest_check_form(const char *digest, GError **error);

GBytes *stream_read_all(Stream *stream, size_t limit_bytes, GError **error);
/* Reads what is left. */
gboolean stream_drain(Stream *stream, GError **error);

/* Has libarchive read a stream. It must stay where it is while the archive does. */
typedef struct {
    Stream *stream;
    GError *error;
} Intake;

int intake_open(Intake *intake, Archive *archive);
/* Sets the stream's error, if that was the cause, and else the archive's. Is FALSE. */
gboolean intake_fail(Intake *intake, Archive *archive, GError **error);
