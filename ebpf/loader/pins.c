#include "ebpf/loader/pins.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "ebpf/loader/layout.h"

G_GNUC_PRINTF(2, 0)
static int print_libbpf_warning(enum libbpf_print_level level, const char *format, va_list args)
{
    if (level != LIBBPF_WARN)
        return 0;
    g_autofree char *text = g_strdup_vprintf(format, args);
    log_warning("%s", g_strchomp(text));
    return 0;
}

static gboolean is_mounted(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == BPF_FS_MAGIC;
}

gboolean pins_mount(const char *state_dir, GError **error)
{
    g_autofree char *path = g_build_filename(state_dir, LAYOUT_MOUNT, NULL);
    return is_mounted(path) ||
           (folder_make(path, 0700, error) &&
            (mount("bpf", path, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700") == 0 ||
             fail_errno(error, "mount the BPF file system on %s", path)));
}

struct bpf_object *pins_load(Binary code, const char *folder, GError **error)
{
    libbpf_set_print(print_libbpf_warning);
    if (!folder_make(folder, 0700, error))
        return NULL;
    struct bpf_object *object = bpf_object__open_mem(code.data, code.len, NULL);
    for (struct bpf_map *map = NULL; object && (map = bpf_object__next_map(object, map));) {
        g_autofree char *path = g_build_filename(folder, bpf_map__name(map), NULL);
        if (!bpf_map__is_internal(map))
            bpf_map__set_pin_path(map, path);
    }
    if (object && bpf_object__load(object) == 0)
        return object;
    error_set_errno(error, "load the programs");
    bpf_object__close(object);
    return NULL;
}

static int attach(const struct bpf_program *program, int cgroup)
{
    int fd = bpf_program__fd(program);
    switch (bpf_program__type(program)) {
    case BPF_PROG_TYPE_TRACING:
        return bpf_raw_tracepoint_open(NULL, fd);
    case BPF_PROG_TYPE_RAW_TRACEPOINT:
        return bpf_raw_tracepoint_open(strchr(bpf_program__section_name(program), '/') + 1, fd);
    default:
        return bpf_link_create(fd, cgroup, bpf_program__expected_attach_type(program), NULL);
    }
}

/* The link is pinned under a temporary name and then renamed, so the earlier link ends only once the new
 * one is in force. */
gboolean pins_attach(const struct bpf_program *program, int cgroup, const char *folder, GError **error)
{
    const char *name = bpf_program__name(program);
    g_autofree char *path = g_strconcat(folder, "/link-", name, NULL),
                    *draft = g_strconcat(path, "-draft", NULL);
    auto_fd link = attach(program, cgroup);
    if (link < 0)
        return fail_errno(error, "attach %s", name);
    unlink(draft);
    return (bpf_obj_pin(link, draft) == 0 && rename(draft, path) == 0) || fail_errno(error, "pin %s", path);
}

/* The pins are deleted before the unmount, because copies of the mount in other namespaces would keep them
 * alive. */
gboolean pins_remove(const char *state_dir, GError **error)
{
    g_autofree char *path = g_build_filename(state_dir, LAYOUT_MOUNT, NULL);
    g_autofree char *folder = g_build_filename(state_dir, LAYOUT_FOLDER, NULL);
    return !is_mounted(path) || (tree_remove(folder, error) &&
                                 (umount2(path, MNT_DETACH) == 0 || fail_errno(error, "unmount %s", path)));
}

int pins_open(const char *state_dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(state_dir, LAYOUT_FOLDER, name, NULL);
    int map = bpf_obj_get(path);
    if (map < 0)
        error_set_errno(error, "open %s", path);
    return map < 0 ? -1 : map;
}
