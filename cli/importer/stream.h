/* A sequence of bytes from a file, a registry or another stream. Reading may yield or block. */
#pragma once
#include "common/rootfs/rootfs.h"

typedef struct Stream Stream;
struct Stream {
    /* `data` is valid until the next call, and is empty at the end. */
    gboolean (*read)(Stream *stream, Binary *data, GError **error);
    void (*clear)(Stream *stream);
};

void stream_free(Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)

Stream *stream_of_file(const char *path, GError **error);
/* Reads a range of a file. The caller keeps the descriptor, which must outlive the stream. */
Stream *stream_of_range(int fd, uint64_t offset, uint64_t size);

/* Decompresses gzip, zstd, xz or bzip2, and passes anything else through. Takes ownership of `inner`. */
Stream *stream_decompressed(Stream *inner);
/* Fails at the end of the data unless the data has that digest, which is "sha256:HEX" or "sha512:HEX".
 * Takes ownership of `inner`. */
Stream *stream_verified(Stream *inner, const char *digest);
gboolean digest_check_form(const char *digest, GError **error);

GBytes *stream_read_all(Stream *stream, size_t limit_bytes, GError **error);
/* Reads and discards the rest of the data. */
gboolean stream_drain(Stream *stream, GError **error);

/* Lets libarchive read from a Stream. It must not move in memory while the archive is open. */
typedef struct {
    Stream *stream;
    GError *error;
} ArchiveInput;

int archive_input_open(ArchiveInput *input, Archive *archive);
/* Sets the stream's error if the stream has failed, and otherwise libarchive's. Returns FALSE. */
gboolean archive_input_fail(ArchiveInput *input, Archive *archive, GError **error);
