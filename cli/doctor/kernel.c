/* Checks what a node needs of the kernel. A feature is actually tried wherever that leaves nothing behind. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/loop.h>
#include <mntent.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "cli/doctor/userns.h"
#include "common/base/file.h"

#define OLDEST_KERNEL "6.1"
#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define LOOP_CONTROL "/dev/loop-control"

static const char *probe_release(const void *unused, Arena *arena, GError **error)
{
    struct utsname system = { 0 };
    uname(&system);
    if (strverscmp(system.release, OLDEST_KERNEL) < 0)
        return found_fault(error, "Linux %s is older than " OLDEST_KERNEL, system.release);
    return arena_printf(arena, "Linux %s", system.release);
}

static const char *probe_btf(const void *unused, Arena *arena, GError **error)
{
    return access(KERNEL_BTF, R_OK) == 0 ? KERNEL_BTF : found_errno(error, KERNEL_BTF);
}

/* Loads a trivial program of each type, and attaches none. It makes the system call itself, because libbpf
 * would be one more library for torpor-full to load at each start. */
static const char *probe_ebpf(const void *unused, Arena *arena, GError **error)
{
    static const struct {
        const char *name;
        enum bpf_prog_type type;
        enum bpf_attach_type hook;
    } kinds[] = {
        { "cgroup/connect4", BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_INET4_CONNECT },
        { "sk_lookup", BPF_PROG_TYPE_SK_LOOKUP, BPF_SK_LOOKUP },
        { "raw_tracepoint", BPF_PROG_TYPE_RAW_TRACEPOINT },
    };
    static const struct bpf_insn return_zero[] = { { BPF_ALU64 | BPF_MOV | BPF_K }, { BPF_JMP | BPF_EXIT } };
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        /* It is static because the kernel requires zeros in all unused bytes. */
        static union bpf_attr load;
        load.prog_type = kinds[i].type;
        load.expected_attach_type = kinds[i].hook;
        load.insns = (uintptr_t)return_zero;
        load.insn_cnt = G_N_ELEMENTS(return_zero);
        load.license = (uintptr_t) "Dual MIT/GPL";
        auto_fd program = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
        if (program < 0)
            return found_errno(error, "load a %s program", kinds[i].name);
    }
    return "programs for cgroups, socket lookup and tracing load";
}

static const char *probe_seccomp(const void *unused, Arena *arena, GError **error)
{
    const char *path = "/proc/sys/kernel/seccomp/actions_avail";
    return access(path, R_OK) == 0 ? "filters are built in" : found_errno(error, "%s", path);
}

static const char *probe_namespaces(const void *unused, Arena *arena, GError **error)
{
    auto_fd namespace = userns_make(error);
    return namespace >= 0 ? "all seven can be made" : NULL;
}

static const char *probe_file_systems(const void *unused, Arena *arena, GError **error)
{
    for (const char *const *type = (const char *[]){ "ext4", "overlay", "bpf", NULL }; *type; type++) {
        auto_fd context = fsopen(*type, FSOPEN_CLOEXEC);
        if (context < 0)
            return found_errno(error, "open the file system %s", *type);
    }
    return "ext4, overlay and bpf";
}

/* In a container, a new loop device may get no file in /dev. */
static const char *probe_loop(const void *unused, Arena *arena, GError **error)
{
    auto_fd control = open(LOOP_CONTROL, O_RDWR | O_CLOEXEC);
    int number = control >= 0 ? ioctl(control, LOOP_CTL_GET_FREE) : -1;
    if (number < 0)
        return found_errno(error, "get a device from " LOOP_CONTROL);
    const char *path = arena_printf(arena, "/dev/loop%d", number);
    return access(path, R_OK | W_OK) == 0 ? arena_printf(arena, "%s is free", path)
                                          : found_errno(error, "%s", path);
}

/* Returns the first mount point of that type, or NULL. If `option` is not NULL, the mount must have that
 * option. */
static const char *find_mount(const char *type, const char *option, Arena *arena)
{
    const char *folder = NULL;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *mount; mounts && !folder && (mount = getmntent(mounts));)
        if (g_str_equal(mount->mnt_type, type) && (!option || hasmntopt(mount, option)))
            folder = arena_strdup(arena, mount->mnt_dir);
    if (mounts)
        endmntent(mounts);
    return folder;
}

static const char *probe_cgroup2(const void *unused, Arena *arena, GError **error)
{
    const char *folder = find_mount("cgroup2", MNTOPT_RW, arena);
    return folder ? arena_printf(arena, "mounted on %s", folder)
                  : found_fault(error, "cgroup2 is not mounted, or only for reading");
}

static const char *probe_controllers(const void *unused, Arena *arena, GError **error)
{
    const char *unified = find_mount("cgroup2", NULL, arena), *found = "";
    g_autoptr(GError) ignored = NULL;
    g_autofree char *text =
        unified ? file_read_text(arena_printf(arena, "%s/cgroup.controllers", unified), &ignored) : NULL;
    g_auto(GStrv) of_v2 = g_strsplit(text ? text : "", " ", -1);
    for (const char *const *name = (const char *[]){ "cpu", "memory", "pids", NULL }; *name; name++) {
        gboolean is_v2 = g_strv_contains((const char *const *)of_v2, *name);
        if (!is_v2 && !find_mount("cgroup", *name, arena))
            return found_fault(error, "no mounted hierarchy has the %s controller", *name);
        found = arena_printf(arena, "%s%s%s (v%d)", found, *found ? ", " : "", *name, is_v2 ? 2 : 1);
    }
    return found;
}

void doctor_check_kernel(Report *report)
{
    static const Check checks[] = {
        { .name = "kernel",
          .probe = probe_release,
          .remedy = "Boot Linux " OLDEST_KERNEL " or later, such as Debian 12's." },
        { .name = "btf",
          .probe = probe_btf,
          .remedy = "Boot a kernel with CONFIG_DEBUG_INFO_BTF, and mount sysfs on /sys." },
        { .name = "ebpf",
          .probe = probe_ebpf,
          .remedy = "Boot a kernel with CONFIG_CGROUP_BPF and CONFIG_BPF_EVENTS. In a container, keep all "
                    "capabilities.",
          .needs_root = TRUE },
        { .name = "seccomp", .probe = probe_seccomp, .remedy = "Boot a kernel with CONFIG_SECCOMP_FILTER." },
        { .name = "namespaces",
          .probe = probe_namespaces,
          .remedy =
              "Set the sysctls user.max_*_namespaces above the number of runners. A container needs all "
              "capabilities, and the host's user namespace.",
          .needs_root = TRUE },
        { .name = "file-systems",
          .probe = probe_file_systems,
          .remedy = "Run `modprobe -a ext4 overlay`. In a container, keep CAP_SYS_ADMIN.",
          .needs_root = TRUE },
        { .name = "loop",
          .probe = probe_loop,
          .remedy = "Run `modprobe loop`. A container needs the host's /dev.",
          .needs_root = TRUE },
        { .name = "cgroup2",
          .probe = probe_cgroup2,
          .remedy = "Boot with systemd.unified_cgroup_hierarchy=1, or run `mount -t cgroup2 none "
                    "/sys/fs/cgroup`." },
        { .name = "controllers",
          .probe = probe_controllers,
          .remedy = "Take cgroup_disable= off the kernel's command line, and mount the controller." },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++)
        report_check(report, &checks[i], NULL, NULL);
}
