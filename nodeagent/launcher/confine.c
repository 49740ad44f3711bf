#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"
#include "nodeagent/wire/frames.h"
#include "nodeagent/wire/shares.h"

_Static_assert(LAUNCH_FD_CONTROL == WIRE_CONTROL_FD && LAUNCH_FD_SERVICES == WIRE_SERVICES_FD,
               "init inherits them in place");

#define BIT(capability) (1ULL << (capability))
/* What a package manager needs, and only over the sandbox's own ids. */
#define KEPT_CAPABILITIES                                                                                    \
    (BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) | BIT(CAP_KILL) |            \
     BIT(CAP_SETGID) | BIT(CAP_SETUID) | BIT(CAP_SETPCAP) | BIT(CAP_SETFCAP) | BIT(CAP_NET_BIND_SERVICE) |   \
     BIT(CAP_SYS_CHROOT))
#define LIMIT_OPEN_FILES 65536

static void raise_loopback(void)
{
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    must(fd, "open a socket");
    must(ioctl(fd, SIOCSIFFLAGS, &request), "bring up lo");
    close(fd);
}

void confine_prepare(int v1_count)
{
    /* A thread that moves itself does not wait for RCU, as a write to cgroup.procs does. */
    for (int i = 0; i < v1_count; i++)
        must(write(LAUNCH_FD_V1_TASKS + i, "0", 1), "join a cgroup");
    must(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP), "make namespaces");
    must(sethostname(SANDBOX_HOSTNAME, strlen(SANDBOX_HOSTNAME)), "set the host name");
    raise_loopback();

    struct rlimit files;
    must(getrlimit(RLIMIT_NOFILE, &files), "read the limit of open files");
    files.rlim_cur = files.rlim_max = files.rlim_max < LIMIT_OPEN_FILES ? files.rlim_max : LIMIT_OPEN_FILES;
    must(setrlimit(RLIMIT_NOFILE, &files), "limit open files");
    must(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }), "forbid core dumps");
}

/* These are the limits of each user of the sandbox. The host's limits for one user hold for all together. */
static void limit_inotify(unsigned long memory_bytes)
{
    sysctl_write("user/max_inotify_instances", SHARE_INOTIFY_INSTANCES);
    sysctl_write("user/max_inotify_watches",
                 MAX(memory_bytes / SHARE_MEMORY_BYTES_PER_WATCH, SHARE_LEAST_INOTIFY_WATCHES));
}

static void mount_proc(char *const *arguments, uint64_t life)
{
    static const char *const hidden[] = { "proc/kcore",     "proc/kallsyms",   "proc/keys",
                                          "proc/key-users", "proc/timer_list", "proc/sysrq-trigger" };
    const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    must(mount("proc", "proc", "proc", flags, NULL), "mount /proc");
    limit_inotify(strtoul(arguments[LAUNCH_ARG_MEMORY_BYTES], NULL, 10));
    pids_begin_life(life);
    must(mount("proc/sys", "proc/sys", NULL, MS_BIND, NULL), "bind /proc/sys");
    must(mount(NULL, "proc/sys", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL),
         "make /proc/sys read-only");
    for (size_t i = 0; i < sizeof hidden / sizeof *hidden; i++)
        if (mount("dev/null", hidden[i], NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
            err(EXIT_FAILURE, "hide /%s", hidden[i]);
}

/* Mounts that are copied into a namespace of a lesser user namespace are locked: no capability in there can
 * take them off or make them writable. Only the top one is bound afresh, since a locked one cannot be a root.
 * So is the code, which a swap must be able to take off; it stays locked as read-only. */
static void enter_root(char *const *arguments, uint64_t life)
{
    must(unshare(CLONE_NEWNS), "make a mount namespace");
    must(mount(NEW_ROOT, NEW_ROOT, NULL, MS_BIND | MS_REC, NULL), "bind the root");
    if (*arguments[LAUNCH_ARG_CODE])
        must(mount(STAGED_CODE, NEW_ROOT SANDBOX_CODE, NULL, MS_BIND, NULL), "bind the code");
    must(chdir(NEW_ROOT), "enter the root");
    mount_proc(arguments, life);
    must(syscall(SYS_pivot_root, ".", "."), "pivot_root");
    must(umount2(".", MNT_DETACH), "detach the host's root");
    must(chdir(WIRE_WORKSPACE), "enter " WIRE_WORKSPACE);
}

/* Returns the filter's listener. */
static int load_seccomp(void)
{
    static struct sock_filter filter[BPF_MAXINSNS];
    ssize_t size = pread(LAUNCH_FD_SECCOMP, filter, sizeof filter, 0);
    must(size, "read the seccomp filter");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                            &(struct sock_fprog){ size / sizeof *filter, filter });
    must(listener, "load the seccomp filter");
    return (int)listener;
}

void confine_and_run(char *const *arguments, uint64_t life)
{
    must(setgroups(0, NULL), "drop groups");
    must(setresgid(0, 0, 0), "take the sandbox's group");
    must(setresuid(0, 0, 0), "take the sandbox's user");
    enter_root(arguments, life);
    umask(022);
    /* exec then gives root the bounding set and no more. */
    for (int capability = 0; capability < 64; capability++)
        if (!(KEPT_CAPABILITIES & BIT(capability)) && prctl(PR_CAPBSET_DROP, capability) < 0 &&
            errno != EINVAL)
            err(EXIT_FAILURE, "drop capability %d", capability);
    int listener = load_seccomp();

    /* stderr is the agent's until the last moment. */
    int null = open("/dev/null", O_RDWR), complaints = dup(STDERR_FILENO);
    must(null, "open /dev/null");
    must(close_range(WIRE_SERVICES_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
    must(dup2(listener, WIRE_SYNC_FD), "pass the seccomp listener on");
    for (int fd = 0; fd < 3; fd++)
        dup2(null, fd);
    fexecve(LAUNCH_FD_INIT, (char *[]){ "torpor-init", NULL }, (char *[]){ NULL });
    dup2(complaints, STDERR_FILENO);
    err(EXIT_FAILURE, "run torpor-init");
}
