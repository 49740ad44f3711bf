#include "cli/importer/stream.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "proto/limits.h"

#define CHUNK_BYTES (256 * KIB)
/* The most padding that may follow the end of an archive. */
#define LIMIT_REST_BYTES (64 * MIB)

void stream_free(Stream *stream)
{
    stream->clear(stream);
    g_free(stream);
}

/* ---- Files */

typedef struct {
    Stream stream;
    int fd;
    gboolean is_range;
    uint64_t offset, rest;
    uint8_t chunk[CHUNK_BYTES];
} File;

static gboolean read_file(Stream *stream, Binary *data, GError **error)
{
    File *file = (File *)stream;
    ssize_t size = file->is_range
                       ? pread(file->fd, file->chunk, MIN(file->rest, CHUNK_BYTES), (off_t)file->offset)
                       : read(file->fd, file->chunk, CHUNK_BYTES);
    if (size < 0)
        return fail_errno(error, "read");
    file->offset += size;
    file->rest -= size;
    *data = (Binary){ size, file->chunk };
    return TRUE;
}

static void clear_file(Stream *stream)
{
    File *file = (File *)stream;
    if (!file->is_range)
        close(file->fd);
}

static Stream *file_new(int fd, gboolean is_range, uint64_t offset, uint64_t size)
{
    File *file = g_new(File, 1);
    file->stream = (Stream){ .read = read_file, .clear = clear_file };
    file->fd = fd;
    file->is_range = is_range;
    file->offset = offset;
    file->rest = size;
    return &file->stream;
}

Stream *stream_of_file(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "open %s", path);
    return fd < 0 ? NULL : file_new(fd, FALSE, 0, 0);
}

Stream *stream_of_range(int fd, uint64_t offset, uint64_t size)
{
    return file_new(fd, TRUE, offset, size);
}

/* ---- libarchive */

static ssize_t read_block(Archive *archive, void *arg, const void **buffer)
{
    ArchiveInput *input = arg;
    Binary data = { 0 };
    if (input->error || !input->stream->read(input->stream, &data, &input->error))
        return ARCHIVE_FATAL;
    *buffer = data.data;
    return (ssize_t)data.len;
}

int archive_input_open(ArchiveInput *input, Archive *archive)
{
    return archive_read_open(archive, input, NULL, read_block, NULL);
}

gboolean archive_input_fail(ArchiveInput *input, Archive *archive, GError **error)
{
    if (!input->error)
        return fail(error, ERR_INVALID, "it is damaged, or no tar archive: %s",
                    archive_error_string(archive) ?: "it ends too soon");
    g_propagate_error(error, g_steal_pointer(&input->error));
    return FALSE;
}

typedef struct {
    Stream stream;
    ArchiveInput input;
    Archive *archive;
    gboolean has_ended;
} Decompressor;

static int open_decompressor(Decompressor *self)
{
    ArchiveEntry *entry = NULL;
    self->archive = archive_read_new();
    archive_read_support_filter_gzip(self->archive);
    archive_read_support_filter_zstd(self->archive);
    archive_read_support_filter_xz(self->archive);
    archive_read_support_filter_bzip2(self->archive);
    archive_read_support_format_raw(self->archive);
    archive_read_support_format_empty(self->archive);
    int result = archive_input_open(&self->input, self->archive);
    return result == ARCHIVE_OK ? archive_read_next_header(self->archive, &entry) : result;
}

/* The inner stream is read to its end, because that is where its digest is verified. */
static gboolean read_decompressed(Stream *stream, Binary *data, GError **error)
{
    Decompressor *self = (Decompressor *)stream;
    *data = (Binary){ 0 };
    if (self->has_ended)
        return TRUE;
    int result = self->archive ? ARCHIVE_OK : open_decompressor(self);
    if (result == ARCHIVE_OK)
        result =
            archive_read_data_block(self->archive, (const void **)&data->data, &data->len, &(int64_t){ 0 });
    if (self->input.error || (result != ARCHIVE_OK && result != ARCHIVE_EOF))
        return archive_input_fail(&self->input, self->archive, error);
    self->has_ended = result == ARCHIVE_EOF;
    return !self->has_ended || stream_drain(self->input.stream, error);
}

static void clear_decompressor(Stream *stream)
{
    Decompressor *self = (Decompressor *)stream;
    archive_free(self->archive);
    stream_free(self->input.stream);
}

Stream *stream_decompressed(Stream *inner)
{
    return g_memdup2(&(Decompressor){ .stream = { .read = read_decompressed, .clear = clear_decompressor },
                                      .input = { .stream = inner } },
                     sizeof(Decompressor));
}

/* ---- Digests */

typedef struct {
    Stream stream, *inner;
    const char *digest;
    EVP_MD_CTX *hash; /* NULL once the digest has been checked. */
} Verifier;

gboolean digest_check_form(const char *digest, GError **error)
{
    g_autofree char *shown = text_excerpt(digest ? digest : "");
    return (digest &&
            g_regex_match_simple("^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})\\z", digest, G_REGEX_RAW, 0)) ||
           fail(error, ERR_INVALID, "\"%s\" is not a digest", shown);
}

static gboolean read_verified(Stream *stream, Binary *data, GError **error)
{
    Verifier *self = (Verifier *)stream;
    if (!self->inner->read(self->inner, data, error))
        return FALSE;
    if (data->len || !self->hash)
        return !self->hash || EVP_DigestUpdate(self->hash, data->data, data->len);
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(self->hash, bytes, &size);
    g_clear_pointer(&self->hash, EVP_MD_CTX_free);
    g_autofree char *found = hex_encode(bytes, size);
    return g_str_equal(strchr(self->digest, ':') + 1, found) ||
           fail(error, ERR_DAMAGED, "its content has the digest %s, and should have %s", found, self->digest);
}

static void clear_verifier(Stream *stream)
{
    EVP_MD_CTX_free(((Verifier *)stream)->hash);
    stream_free(((Verifier *)stream)->inner);
}

Stream *stream_verified(Stream *inner, const char *digest)
{
    Verifier verifier = { .stream = { .read = read_verified, .clear = clear_verifier },
                          .inner = inner,
                          .digest = digest,
                          .hash = EVP_MD_CTX_new() };
    EVP_DigestInit_ex(verifier.hash, g_str_has_prefix(digest, "sha512:") ? EVP_sha512() : EVP_sha256(), NULL);
    return g_memdup2(&verifier, sizeof verifier);
}

/* ---- Reading to the end */

static gboolean read_rest(Stream *stream, GByteArray *kept, size_t limit_bytes, GError **error)
{
    Binary data;
    for (size_t total = 0; stream->read(stream, &data, error) && data.len;) {
        if ((total += data.len) > limit_bytes)
            return fail(error, ERR_INVALID, "it goes on past the limit of %llu MiB", limit_bytes / MIB);
        if (kept)
            g_byte_array_append(kept, data.data, data.len);
    }
    return !*error;
}

GBytes *stream_read_all(Stream *stream, size_t limit_bytes, GError **error)
{
    g_autoptr(GByteArray) kept = g_byte_array_new();
    return read_rest(stream, kept, limit_bytes, error) ? g_byte_array_free_to_bytes(g_steal_pointer(&kept))
                                                       : NULL;
}

gboolean stream_drain(Stream *stream, GError **error)
{
    return read_rest(stream, NULL, LIMIT_REST_BYTES, error);
}
