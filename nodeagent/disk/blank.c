#include "nodeagent/disk/blank.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/process.h"
#include "common/loop/sync.h"
#include "nodeagent/disk/disk.h"
#include "nodeagent/host/image.h"
#include "nodeagent/host/pooled.h"
#include "nodeagent/wire/launch.h"
#include "proto/limits.h"

/* Spelt out, so that no host's mke2fs.conf makes a disk that the oldest supported kernel cannot mount. With
 * no spare superblocks, an empty disk is a few small extents; the snapshots are its backup. */
#define FEATURES                                                                                             \
    "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,sparse_super2,"          \
    "large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
#define OPTIONS                                                                                              \
    "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1,root_owner=0:0"

typedef struct {
    const char *path;
    off_t size;
    int disk_file;
} Copy;

static gboolean sync_file(void *path, GError **error)
{
    return path_sync(path, error);
}

static gboolean make_blank(const char *folder, const char *path, uint64_t size_mib, GError **error)
{
    static const char *const tops[] = { DISK_ROOT_UPPER, DISK_ROOT_WORK, DISK_USR_UPPER, DISK_USR_WORK,
                                        DISK_WORKSPACE };
    g_autoptr(Arena) arena = arena_new();
    const char *content = arena_printf(arena, "%s/" BLANK_CONTENT, folder),
               *draft = arena_printf(arena, "%s/draft", folder);
    for (size_t i = 0; i < G_N_ELEMENTS(tops); i++)
        if (!pooled_folder_make(arena_printf(arena, "%s/%s", content, tops[i]), 0755, error))
            return FALSE;
    for (unsigned number = 0; number < DISK_SPARE_FILES; number++)
        if (!file_replace_quickly(arena_printf(arena, "%s/" DISK_SPARE_FILE "%u", content, number),
                                  binary_from_string(""), 0600, error))
            return FALSE;
    const char *journal = arena_printf(arena, "-Jsize=%" PRIu64, CLAMP(size_mib / 128, 4, 64));
    const char *size = arena_printf(arena, "%" PRIu64 "m", size_mib);
    const char *argv[] = { "/sbin/mke2fs", "-qF", "-text4", "-Tdefault", "-b4096", "-I256",
                           "-i8192",       "-m0", "-O",     FEATURES,    "-E",     OPTIONS,
                           journal,        "-d",  content,  draft,       size,     NULL };
    return loop_remove_tree(draft, error) && process_run(argv, NULL, 0, error) &&
           loop_offload(sync_file, (void *)draft, error) && pooled_rename(draft, path, error);
}

static gboolean copy_extents(void *arg, GError **error)
{
    const Copy *copy = arg;
    auto_fd blank = open(copy->path, O_RDONLY | O_CLOEXEC);
    if (blank < 0 || ftruncate(copy->disk_file, 0) < 0 || ftruncate(copy->disk_file, copy->size) < 0)
        return fail_errno(error, "copy %s", copy->path);
    for (off_t from = 0; (from = lseek(blank, from, SEEK_DATA)) >= 0;) {
        off_t to = from;
        if (copy_file_range(blank, &from, copy->disk_file, &to, lseek(blank, from, SEEK_HOLE) - from, 0) <= 0)
            return fail_errno(error, "copy %s", copy->path);
    }
    return errno == ENXIO || fail_errno(error, "read %s", copy->path);
}

gboolean blank_copy(const char *folder, uint64_t size_bytes, int disk_file, GError **error)
{
    static Lock making;
    uint64_t size_mib = (size_bytes + MIB - 1) / MIB;
    g_autofree char *path = g_strdup_printf("%s/%" PRIu64 "MiB.img", folder, size_mib);
    if (!pooled_exists(path)) {
        g_autoptr(Held) held = lock_take(&making);
        if (!pooled_exists(path) && !make_blank(folder, path, size_mib, error))
            return FALSE;
    }
    return loop_offload(copy_extents,
                        &(Copy){ .path = path, .size = (off_t)(size_mib * MIB), .disk_file = disk_file },
                        error);
}

gboolean blank_make_disk(const char *folder, uint64_t size_bytes, const char *runner_folder, GError **error)
{
    auto_fd disk_file =
        pooled_folder_make(runner_folder, 0700, error) ? disk_open_file(runner_folder, error) : -1;
    return disk_file >= 0 && blank_copy(folder, size_bytes, disk_file, error);
}
