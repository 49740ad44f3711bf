#include <fcntl.h>
#include <linux/sched.h>
#include <linux/securebits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"

/* The child's end of a pipe that exec closes. */
static int report_fd;

static void report_failure(void)
{
    dprintf(report_fd, "!");
}

static _Noreturn void run_child(int go_fd, char *const *arguments)
{
    uint64_t life = 0;
    must(atexit(report_failure), "atexit");
    confine_prepare((int)strtol(arguments[LAUNCH_ARG_V1_COUNT], NULL, 10));
    if (read(go_fd, &life, sizeof life) != sizeof life)
        _exit(EXIT_FAILURE);
    confine_and_run(arguments, life);
}

static int open_of_process(pid_t pid, const char *name, int flags)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, flags | O_CLOEXEC);
    must(fd, "open %s", path);
    return fd;
}

static void map_ids(pid_t child, const char *file, uid_t first_id)
{
    int fd = open_of_process(child, file, O_WRONLY);
    must(dprintf(fd, "0 %u %u\n", first_id, LAUNCH_IDS), "write %s", file);
    close(fd);
}

static int receive_disk(LaunchDisk *disk)
{
    LaunchRights rights;
    struct msghdr message = { .msg_iov = &(struct iovec){ disk, sizeof *disk },
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = sizeof rights };
    if (recvmsg(LAUNCH_FD_AGENT, &message, MSG_CMSG_CLOEXEC) <= 0 || !CMSG_FIRSTHDR(&message))
        errx(EXIT_FAILURE, "the agent has sent no disk");
    int mount = -1;
    memcpy(&mount, CMSG_DATA(&rights.header), sizeof mount);
    return mount;
}

/* The kernel charges a user namespace's inotify instances and watches, queued signals, message queues and
 * locked shared memory to the user who has made it. If that were the host's root, all sandboxes and the host
 * would share one allowance. So it is made by the sandbox's own root, with this process's capabilities. */
static pid_t clone_sandbox(uid_t first_id)
{
    struct clone_args options = { .flags = CLONE_NEWUSER | CLONE_NEWPID | CLONE_INTO_CGROUP,
                                  .exit_signal = SIGCHLD,
                                  .cgroup = LAUNCH_FD_CGROUP };
    must(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep capabilities");
    must(seteuid(first_id), "become the sandbox's user");
    pid_t child = (pid_t)syscall(SYS_clone3, &options, sizeof options);
    must(child, "make the user and pid namespaces");
    if (child)
        must(seteuid(0), "become root again");
    return child;
}

int main(int argc, char **argv)
{
    if (argc == 2) {
        mounts_switch_code(argv[1]);
        return EXIT_SUCCESS;
    }
    if (argc != LAUNCH_ARG_COUNT)
        errx(2, "only torpor-node runs this program");
    int go[2], report[2];
    must(pipe2(go, O_CLOEXEC), "pipe");
    must(pipe2(report, O_CLOEXEC), "pipe");
    mounts_enter_stage(argv[LAUNCH_ARG_STAGE]);
    LaunchDisk disk = { 0 };
    int mount = receive_disk(&disk);

    /* The child shares the stage, and makes its other namespaces while the mounts are built here. */
    pid_t child = clone_sandbox(disk.first_id);
    if (child == 0) {
        close(go[1]);
        report_fd = report[1];
        run_child(go[0], argv);
    }
    close(report[1]);
    map_ids(child, "uid_map", disk.first_id);
    map_ids(child, "gid_map", disk.first_id);
    bool is_reserve_released = reserve_release(mount);
    uint64_t life = pids_count_life(mount, disk.epoch);
    rebase_disk(mount, argv);
    mounts_build(mount, argv, open_of_process(child, "ns/user", O_RDONLY), disk.first_id);
    if (is_reserve_released)
        reserve_restore(mount);
    rebase_write_report(mount);

    char byte = 0;
    must(write(go[1], &life, sizeof life), "start the child");
    return read(report[0], &byte, 1) == 0 && write(LAUNCH_FD_AGENT, &byte, 1) == 1 ? EXIT_SUCCESS
                                                                                   : EXIT_FAILURE;
}
