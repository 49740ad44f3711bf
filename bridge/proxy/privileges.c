#include "bridge/proxy/privileges.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/bpf.h>
#include <linux/netlink.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* The bridge's user and group id, just below the sandboxes' ranges. No file and no other program has this
 * id. */
#define BRIDGE_ID 0x3fffffffU

static const char allowed[] =
    "accept4 access bind brk clock_gettime close connect epoll_create1 epoll_ctl epoll_pwait epoll_wait "
    "exit_group "
    "faccessat fcntl fstat futex getpeername getpid getrandom getsockname getsockopt gettid gettimeofday "
    "lseek madvise "
    "mremap munmap newfstatat poll ppoll read recvfrom recvmsg restart_syscall rt_sigaction rt_sigprocmask "
    "rt_sigreturn sendmsg sendto setsockopt shutdown stat tgkill timerfd_create timerfd_settime uname write "
    "writev"
#ifdef __SANITIZE_ADDRESS__
    /* LeakSanitizer needs these to stop the process with ptrace. */
    " clone exit getdents getdents64 getppid ioctl open prctl ptrace readlink sched_yield sigaltstack wait4"
#endif
    ;

static int allow_named(scmp_filter_ctx filter)
{
    g_auto(GStrv) names = g_strsplit(allowed, " ", -1);
    int result = 0;
    for (char **name = names; *name && !result; name++)
        if (seccomp_syscall_resolve_name(*name) >= 0)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*name), 0);
    return result;
}

#define ALLOW_IF(call, condition) seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(call), 1, condition)

/* Returns zero, or a negative errno. Under the filter, the bridge can read files but not write them, and
 * cannot map executable memory. */
static int load_filter(scmp_filter_ctx filter)
{
    return seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1)
        ?: seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2)
        ?: allow_named(filter)
        ?: ALLOW_IF(openat, SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY))
        ?: ALLOW_IF(mmap, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0))
        ?: ALLOW_IF(mprotect, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0))
        ?: ALLOW_IF(bpf, SCMP_A0(SCMP_CMP_EQ, BPF_MAP_UPDATE_ELEM))
        ?: ALLOW_IF(bpf, SCMP_A0(SCMP_CMP_EQ, BPF_MAP_DELETE_ELEM))
        ?: ALLOW_IF(socket, SCMP_A0(SCMP_CMP_EQ, AF_INET))
        ?: ALLOW_IF(socket, SCMP_A0(SCMP_CMP_EQ, AF_INET6))
        ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
                            SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE))
        ?: seccomp_load(filter);
}

gboolean privileges_drop(GError **error)
{
    if (chdir("/") < 0 || setgroups(0, NULL) < 0 || setresgid(BRIDGE_ID, BRIDGE_ID, BRIDGE_ID) < 0 ||
        setresuid(BRIDGE_ID, BRIDGE_ID, BRIDGE_ID) < 0)
        return fail_errno(error, "give up root");
#ifdef __SANITIZE_ADDRESS__
    prctl(PR_SET_DUMPABLE, 1);
#else
    prctl(PR_SET_DUMPABLE, 0); /* A change of user has reset this flag to the system's default. */
#endif
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? load_filter(filter) : -ENOMEM;
    seccomp_release(filter);
    return result == 0 ||
           fail(error, ERR_INTERNAL, "load the bridge's seccomp filter: %s", g_strerror(-result));
}
