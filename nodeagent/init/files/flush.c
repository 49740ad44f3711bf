#include "nodeagent/init/files/flush.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"
#include "nodeagent/wire/frames.h"

/* Further callers wait for the next flush. */
#define CALLS_PER_FLUSH 64

static struct {
    bool due;
    pid_t flusher; /* Zero while there is none. */
    uint64_t calls[CALLS_PER_FLUSH];
    size_t count;
} flush;

void flush_open(void)
{
    fcntl(WIRE_SYNC_FD, F_SETFD, FD_CLOEXEC);
    events_watch(WIRE_SYNC_FD, &flush.due);
}

/* All that a sandbox can write to a disk is on the file system of /workspace. */
static void flush_disk(void)
{
    int workspace = open("/workspace", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    syncfs(workspace);
    close(workspace);
}

/* A caller that a signal has interrupted is gone, or calls again. */
static void answer_calls(void)
{
    for (size_t i = 0; i < flush.count; i++)
        ioctl(WIRE_SYNC_FD, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){ .id = flush.calls[i] });
    flush.count = 0;
    flush.flusher = 0;
}

/* Receiving would block if none waits. */
static bool receive_call(void)
{
    struct pollfd listener = { .fd = WIRE_SYNC_FD, .events = POLLIN };
    struct seccomp_notif call = { 0 };
    if (poll(&listener, 1, 0) <= 0 || !(listener.revents & POLLIN))
        return false;
    if (ioctl(WIRE_SYNC_FD, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
        flush.calls[flush.count++] = call.id;
    return true;
}

/* A child does the waiting. If the sandbox is at its limit of processes, init does it itself. */
void flush_advance(void)
{
    while (flush.due && !flush.flusher) {
        while (flush.count < CALLS_PER_FLUSH && (flush.due = receive_call()))
            ;
        if (!flush.count)
            return;
        if ((flush.flusher = fork()) == 0) {
            closefrom(STDERR_FILENO + 1);
            flush_disk();
            _exit(EXIT_SUCCESS);
        }
        if (flush.flusher < 0) {
            flush_disk();
            answer_calls();
        }
    }
}

void flush_note_exit(pid_t pid, int wait_status)
{
    if (pid != flush.flusher)
        return;
    if (wait_status)
        flush_disk();
    answer_calls();
}
