#include "nodeagent/sandbox/syscalls.h"

#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/base/file.h"

/* A name that this architecture or this libseccomp lacks is passed over. A call that is not listed gets
 * ENOSYS, on which callers fall back: clone3 is one, since a filter cannot see its flags.
 *
 * io_setup and the other calls of the kernel's AIO are left out because the kernel has one allowance for the
 * whole host (fs.aio-max-nr) and none for a namespace, a user or a cgroup. A single call can take all of it.
 */
static const char allowed[] =
    /* Files. */
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 "
    "fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat "
    "fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 lchown link linkat lseek lstat mkdir mkdirat mknod "
    "mknodat "
    "newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read "
    "readahead "
    "readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink "
    "symlinkat "
    "sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes write writev "
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr "
    "lsetxattr "
    "removexattr setxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch "
    /* Memory. */
    "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap "
    "msync "
    "munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    /* Processes. */
    "arch_prctl capget capset execve execveat exit exit_group fork futex futex_waitv get_robust_list getcpu "
    "getegid "
    "geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid "
    "getrlimit "
    "getrusage getsid gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset "
    "landlock_restrict_self pidfd_open pidfd_send_signal prctl prlimit64 process_vm_readv process_vm_writev "
    "ptrace "
    "rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam "
    "sched_setscheduler "
    "sched_yield seccomp set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid "
    "setpriority "
    "setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname vfork wait4 waitid "
    /* Signals, time and waiting. */
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait "
    "epoll_pwait2 "
    "epoll_wait eventfd eventfd2 getitimer gettimeofday kill nanosleep pause poll ppoll pselect6 "
    "restart_syscall "
    "rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait "
    "rt_tgsigqueueinfo select setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime tkill "
    /* Sockets and IPC. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg "
    "sendmmsg "
    "sendmsg sendto setsockopt shutdown mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend "
    "mq_unlink "
    "msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget "
    /* What is dangerous in this one takes a capability that the sandbox lacks, or a terminal of the host. */
    "ioctl";

/* These exist everywhere, so callers understand EPERM better. */
static const char forbidden[] =
    "add_key bpf keyctl mount perf_event_open pivot_root request_key setns umount2";
/* The kernel's own would flush the whole host, so torpor-init does it for the sandbox's disk alone. */
static const char left_to_init[] = "sync";

#define NEW_NAMESPACES                                                                                       \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |            \
     CLONE_NEWNET)
#define CLONE_NEWTIME_FLAG 0x80

static int add_named(scmp_filter_ctx filter, const char *list, uint32_t action)
{
    g_auto(GStrv) names = g_strsplit(list, " ", -1);
    int result = 0;
    for (char **name = names; *name && !result; name++) {
        int number = seccomp_syscall_resolve_name(*name);
        if (number >= 0)
            result = seccomp_rule_add(filter, action, number, 0);
    }
    return result;
}

static int add_without_namespaces(scmp_filter_ctx filter, int number, uint64_t flags)
{
    int result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 1, SCMP_A0(SCMP_CMP_MASKED_EQ, flags, 0));
    for (uint64_t bit = 1; bit <= flags && !result; bit <<= 1)
        if (flags & bit)
            result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), number, 1,
                                      SCMP_A0(SCMP_CMP_MASKED_EQ, bit, bit));
    return result;
}

/* Other families load kernel modules, or like vsock reach past the network namespace. They look absent, as
 * useradd and su give up on any other refusal of the audit socket. */
static int add_sockets(scmp_filter_ctx filter)
{
    int result =
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
                         SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE))
            ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), SCMP_SYS(socket), 2,
                                SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_NE, NETLINK_ROUTE));
    for (int family = 0; family < AF_MAX && !result; family++) {
        gboolean is_allowed = family == AF_UNIX || family == AF_INET || family == AF_INET6;
        if (family != AF_NETLINK)
            result = seccomp_rule_add(filter, is_allowed ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EAFNOSUPPORT),
                                      SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_EQ, family));
    }
    return result
               ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 1,
                                   SCMP_A0(SCMP_CMP_EQ, AF_UNIX));
}

/* Zero, or a negative errno. */
static int compile(scmp_filter_ctx filter, int file)
{
    return seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2)
        ?: seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS))
        ?: add_named(filter, allowed, SCMP_ACT_ALLOW)
        ?: add_named(filter, forbidden, SCMP_ACT_ERRNO(EPERM))
        ?: add_named(filter, left_to_init, SCMP_ACT_NOTIFY)
        ?: add_without_namespaces(filter, SCMP_SYS(clone), NEW_NAMESPACES)
        ?: add_without_namespaces(filter, SCMP_SYS(unshare), NEW_NAMESPACES | CLONE_NEWTIME_FLAG)
        ?: add_sockets(filter)
        ?: seccomp_export_bpf(filter, file);
}

int syscall_filter_compile(GError **error)
{
    auto_fd file = memfd_create("seccomp", MFD_CLOEXEC);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = file >= 0 && filter ? compile(filter, file) : -ENOMEM;
    seccomp_release(filter);
    if (result == 0)
        return g_steal_fd(&file);
    error_set(error, ERR_INTERNAL, "compile the seccomp filter: %s", g_strerror(-result));
    return -1;
}
