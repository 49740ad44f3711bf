#include "cli/doctor/userns.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/file.h"

/* The first of the id ranges that a node agent gives to sandboxes. */
#define ID_MAP "0 1073741824 65536\n"

static gboolean map_ids(pid_t child, const char *name, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", child, name);
    auto_fd map = open(path, O_WRONLY | O_CLOEXEC);
    return (map >= 0 && fd_write_all(map, ID_MAP, strlen(ID_MAP))) ||
           fail_errno(error, "map the ids of a user namespace");
}

static int open_namespace(pid_t child, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/ns/user", child);
    int namespace = open(path, O_RDONLY | O_CLOEXEC);
    if (namespace < 0)
        error_set_errno(error, "open a user namespace");
    return namespace;
}

int userns_make(GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_set_errno(error, "make a pipe");
        return -1;
    }
    auto_fd theirs = ends[0];
    auto_fd ours = ends[1];
    struct clone_args options = { .flags = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET |
                                           CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP,
                                  .exit_signal = SIGCHLD };
    pid_t child = (pid_t)syscall(SYS_clone3, &options, sizeof options);
    if (child == 0) {
        close(ours);
        _exit((int)read(theirs, &(char){ 0 }, 1));
    }
    if (child < 0) {
        error_set_errno(error, "make a sandbox's namespaces");
        return -1;
    }
    int namespace = map_ids(child, "uid_map", error) && map_ids(child, "gid_map", error)
                        ? open_namespace(child, error)
                        : -1;
    fd_clear(&ours);
    waitpid(child, NULL, 0);
    return namespace;
}
