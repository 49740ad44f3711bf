/* A store in a folder: an object is a file, written under another name and renamed. */
#include <fcntl.h>
#include <fts.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/sync.h"
#include "common/store/backend.h"

/* A delete removes the folders that it empties, even while a put is about to use them. */
#define PUT_ATTEMPTS 5
/* A folder that hangs, as one on NFS can, must leave threads of the pool for the daemon's other work. */
#define JOBS_AT_ONCE 16
/* Twice a node's default `disk_floor`. Nodes begin to hold their runners back below that. */
#define RESERVE_DIVISOR 5
#define LIMIT_RESERVE_BYTES (4ULL << 30)

typedef struct {
    Store store;
    char *root;
    int jobs;
    Cond job_ended;
} Folder;

typedef struct {
    const char *root, *key;
    char *path;
    Binary data;
    StoreRange range;
    gboolean folders;
    void *result;
    BlockingFunc func;
} Job;

/* If the folder is missing, as when a file system is not mounted, its objects are unavailable and not
 * lost. */
static gboolean check_root(const char *root, GError **error)
{
    return g_file_test(root, G_FILE_TEST_IS_DIR) ||
           fail(error, ERR_UNAVAILABLE, "the store's folder %s is missing", root);
}

static gboolean sync_folders_above(const Job *job, GError **error)
{
    g_autofree char *path = g_strdup(job->path);
    for (char *slash; (slash = strrchr(path, '/')) && slash >= path + strlen(job->root);) {
        *slash = '\0';
        if (!path_sync(path, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean put_file(void *arg, GError **error)
{
    const Job *job = arg;
    g_autofree char *folder = g_path_get_dirname(job->path);
    if (!check_root(job->root, error))
        return FALSE;
    for (int attempt = 1;; attempt++) {
        g_autoptr(GError) cause = NULL;
        if (folder_make(folder, 0700, &cause) &&
            file_replace(job->path, job->data.data, job->data.len, &cause))
            return sync_folders_above(job, error);
        if (attempt == PUT_ATTEMPTS)
            return fail(error, ERR_UNAVAILABLE, "%s", cause->message);
    }
}

static gboolean get_file(void *arg, GError **error)
{
    Job *job = arg;
    struct stat status;
    auto_fd fd = open(job->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return check_root(job->root, error) && fail(error, ERR_NOT_FOUND, "the store has no such object");
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail(error, ERR_UNAVAILABLE, "%s", g_strerror(errno));

    size_t size = status.st_size, length = job->range.whole ? size : job->range.length;
    if (length > job->range.length || job->range.offset + length > size)
        return fail(error, ERR_DAMAGED, "damaged: it has the wrong length, %zu bytes", size);
    g_autofree char *data = g_malloc(length + 1);
    if (!fd_pread_all(fd, data, length, (off_t)job->range.offset))
        return fail(error, ERR_UNAVAILABLE, "%s", g_strerror(errno));
    job->result = g_bytes_new_take(g_steal_pointer(&data), length);
    return TRUE;
}

static gboolean remove_file(void *arg, GError **error)
{
    const Job *job = arg;
    if (unlink(job->path) < 0 && errno != ENOENT)
        return fail(error, ERR_UNAVAILABLE, "%s", g_strerror(errno));
    for (char *slash; (slash = strrchr(job->path, '/')) > job->path + strlen(job->root);) {
        *slash = '\0';
        if (rmdir(job->path) < 0)
            break;
    }
    return check_root(job->root, error);
}

static gboolean list_files(void *arg, GError **error)
{
    Job *job = arg;
    if (!check_root(job->root, error))
        return FALSE;
    job->path[strlen(job->path) - 1] = '\0';
    FTS *walk = fts_open((char *[]){ job->path, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return fail_errno(error, "walk %s", job->path);
    int problem = 0;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        gboolean is_folder = entry->fts_info == FTS_D && entry->fts_level == 1;
        if (job->folders ? is_folder : entry->fts_info == FTS_F) {
            StoreItem item = { .key = g_strconcat(entry->fts_path + strlen(job->root) + 1,
                                                  is_folder ? "/" : "", NULL),
                               .size_bytes = is_folder ? 0 : entry->fts_statp->st_size };
            g_array_append_val((GArray *)job->result, item);
            fts_set(walk, entry, FTS_SKIP);
        } else if (entry->fts_errno && entry->fts_errno != ENOENT) {
            problem = entry->fts_errno;
        }
    }
    fts_close(walk);
    return !problem || fail(error, ERR_UNAVAILABLE, "%s", g_strerror(problem));
}

static gboolean check_free_space(void *arg, GError **error)
{
    const Job *job = arg;
    struct statvfs status;
    if (statvfs(job->root, &status) < 0)
        return fail(error, ERR_UNAVAILABLE, "examine the store's folder: %s", g_strerror(errno));
    uint64_t reserve = MIN(status.f_blocks * status.f_frsize / RESERVE_DIVISOR, LIMIT_RESERVE_BYTES);
    return status.f_bavail * status.f_frsize >= reserve + job->data.len ||
           fail(error, ERR_EXHAUSTED,
                "the store's disk is nearly full, and its last %u MiB are kept for runners",
                (unsigned)(reserve >> 20));
}

/* A node agent runs as root, and a scheduler does not. So root acts as the folder's owner: the owner can then
 * read what root writes, and cannot redirect root with a link. The change affects only this thread. */
static gboolean run_as_owner(void *arg, GError **error)
{
    const Job *job = arg;
    struct stat root;
    if (geteuid() != 0 || stat(job->root, &root) < 0 || root.st_uid == 0)
        return job->func(arg, error);
    setfsgid(root.st_gid);
    setfsuid(root.st_uid);
    gboolean ok = job->func(arg, error);
    setfsuid(0);
    setfsgid(getegid());
    prctl(PR_SET_DUMPABLE, 0); /* Changing the ids resets this flag to the system's default. */
    return ok;
}

static gboolean run(Store *store, BlockingFunc func, Job *job, GError **error)
{
    Folder *folder = (Folder *)store;
    job->root = folder->root;
    g_autofree char *path = job->path = g_strconcat(job->root, "/", job->key, NULL);
    job->func = func;
    while (folder->jobs == JOBS_AT_ONCE)
        cond_wait_through(&folder->job_ended);
    folder->jobs++;
    gboolean ok = loop_offload(run_as_owner, job, error);
    folder->jobs--;
    cond_broadcast(&folder->job_ended);
    return ok;
}

static gboolean folder_put(Store *store, const char *key, Binary data, GError **error)
{
    return run(store, put_file, &(Job){ .key = key, .data = data }, error);
}

static GBytes *folder_get(Store *store, const char *key, StoreRange range, GError **error)
{
    Job job = { .key = key, .range = range };
    return run(store, get_file, &job, error) ? job.result : NULL;
}

static gboolean folder_remove(Store *store, const char *key, GError **error)
{
    return run(store, remove_file, &(Job){ .key = key }, error);
}

static gboolean folder_list_keys(Store *store, const char *prefix, gboolean folders, GArray *items,
                                 GError **error)
{
    return run(store, list_files, &(Job){ .key = prefix, .folders = folders, .result = items }, error);
}

static gboolean folder_check_room(Store *store, size_t bytes, GError **error)
{
    return run(store, check_free_space, &(Job){ .key = "", .data.len = bytes }, error);
}

static void folder_free(Store *store)
{
    g_free(((Folder *)store)->root);
    g_free(store);
}

Store *folder_store_open(const char *path, GError **error)
{
    if (!check_root(path, error))
        return NULL;
    Folder *folder = g_new0(Folder, 1);
    folder->store = (Store){ .put = folder_put,
                             .get = folder_get,
                             .remove = folder_remove,
                             .list = folder_list_keys,
                             .free = folder_free,
                             .check_room = folder_check_room };
    folder->root = g_canonicalize_filename(path, NULL);
    return &folder->store;
}
