#include "nodeagent/host/pooled.h"

#include <fcntl.h>
#include <stdio.h>

#include "common/base/file.h"
#include "common/base/record_file.h"
#include "common/loop/loop.h"

/* The arguments and the result of any of the operations. */
typedef struct {
    const char *path, *new_path;
    int flags, fd;
    mode_t mode;
    Binary data;
    Arena *arena;
    const MessageType *type;
    void *result;
    gboolean exists;
} Operation;

static gboolean test_path(void *arg, GError **error)
{
    Operation *operation = arg;
    operation->exists = g_file_test(operation->path, G_FILE_TEST_EXISTS);
    return TRUE;
}

gboolean pooled_exists(const char *path)
{
    Operation operation = { .path = path };
    g_autoptr(GError) ignored = NULL;
    loop_offload(test_path, &operation, &ignored);
    return operation.exists;
}

static gboolean open_file(void *arg, GError **error)
{
    Operation *operation = arg;
    operation->fd = open(operation->path, operation->flags | O_CLOEXEC, 0600);
    return operation->fd >= 0 || fail_errno(error, "open %s", operation->path);
}

int pooled_open(const char *path, int flags, GError **error)
{
    Operation operation = { .path = path, .flags = flags };
    return loop_offload(open_file, &operation, error) ? operation.fd : -1;
}

static gboolean close_file(void *fd, GError **error)
{
    fd_clear(fd);
    return TRUE;
}

void pooled_close(int *fd)
{
    g_autoptr(GError) ignored = NULL;
    if (*fd >= 0)
        loop_offload(close_file, fd, &ignored);
}

static gboolean rename_path(void *arg, GError **error)
{
    const Operation *operation = arg;
    return rename(operation->path, operation->new_path) == 0 ||
           fail_errno(error, "rename %s", operation->path);
}

gboolean pooled_rename(const char *from, const char *to, GError **error)
{
    return loop_offload(rename_path, &(Operation){ .path = from, .new_path = to }, error);
}

static gboolean make_folder(void *arg, GError **error)
{
    const Operation *operation = arg;
    return folder_make(operation->path, operation->mode, error);
}

gboolean pooled_folder_make(const char *path, mode_t mode, GError **error)
{
    return loop_offload(make_folder, &(Operation){ .path = path, .mode = mode }, error);
}

static gboolean list_folder(void *arg, GError **error)
{
    Operation *operation = arg;
    return (operation->result = folder_list(operation->path, error)) != NULL;
}

GStrv pooled_folder_list(const char *path, GError **error)
{
    Operation operation = { .path = path };
    loop_offload(list_folder, &operation, error);
    return operation.result;
}

static gboolean replace_file(void *arg, GError **error)
{
    const Operation *operation = arg;
    return file_replace_quickly(operation->path, operation->data, operation->mode, error);
}

gboolean pooled_replace_quickly(const char *path, Binary data, mode_t mode, GError **error)
{
    return loop_offload(replace_file, &(Operation){ .path = path, .data = data, .mode = mode }, error);
}

static gboolean load_record(void *arg, GError **error)
{
    Operation *operation = arg;
    return (operation->result = record_load(operation->arena, operation->type, operation->path, error)) !=
           NULL;
}

void *pooled_record_load(Arena *arena, const MessageType *type, const char *path, GError **error)
{
    Operation operation = { .path = path, .arena = arena, .type = type };
    loop_offload(load_record, &operation, error);
    return operation.result;
}
