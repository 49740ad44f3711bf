#include "nodeagent/sandbox/sandbox.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/process.h"
#include "common/loop/sync.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/image.h"
#include "nodeagent/host/pooled.h"
#include "nodeagent/sandbox/command.h"
#include "nodeagent/sandbox/sandbox_internal.h"
#include "nodeagent/wire/launch.h"
#include "proto/limits.h"

/* A sandbox's ids follow from its disk's slot, which makes them unique among all agents of a host. The range
 * is above what useradd hands out as subordinate ids, and stays clear of the sign bit. */
#define FIRST_ID 0x40000000U
#define ID_RANGES (0x40000000U / LAUNCH_IDS)

static Sandbox *new_handle(const Host *host, char *cgroup)
{
    Sandbox *sandbox = g_rc_box_new(Sandbox);
    *sandbox = (Sandbox){ .host = host, .cgroup = cgroup };
    return sandbox;
}

Sandbox *sandbox_new(const Host *host, const char *id)
{
    Sandbox *sandbox = new_handle(host, g_strdup(id));
    sandbox->services = new_handle(host, g_build_filename(id, CGROUP_OF_SERVICES, NULL));
    return sandbox;
}

Sandbox *sandbox_acquire(Sandbox *sandbox)
{
    return g_rc_box_acquire(sandbox);
}

static void sandbox_clear(void *arg)
{
    Sandbox *sandbox = arg;
    g_free(sandbox->cgroup);
    g_clear_pointer(&sandbox->services, sandbox_release);
}

void sandbox_release(Sandbox *sandbox)
{
    g_rc_box_release_full(sandbox, sandbox_clear);
}

const Sandbox *sandbox_services(const Sandbox *sandbox)
{
    return sandbox->services;
}

/* ---- Launching */

/* Counted, since the launcher's exit is not waited for if it succeeds. */
typedef struct {
    const Sandbox *sandbox;
    const Stored__Assignment *assignment;
    const char *folder;
    const Disk *disk;
    int ours, theirs; /* The ends of the socket. */
    GArray *fds;
    gboolean ended;
    Cond changed;
    GError *error;
} Launch;

static void launch_clear(void *arg)
{
    Launch *launch = arg;
    fd_clear(&launch->ours);
    g_clear_error(&launch->error);
}

static void launch_release(Launch *launch)
{
    g_rc_box_release_full(launch, launch_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Launch, launch_release)

static gboolean add_fd(GArray *fds, int fd, GError **error)
{
    if (fd < 0)
        return !*error && fail_errno(error, "copy a descriptor");
    g_array_append_val(fds, fd);
    return TRUE;
}

/* In the order of wire/launch.h. */
static gboolean gather_fds(void *arg, GError **error)
{
    Launch *launch = arg;
    const Host *host = launch->sandbox->host;
    const Stored__Assignment *assignment = launch->assignment;
    return add_fd(launch->fds, link_listen(launch->folder, error), error) &&
           add_fd(launch->fds,
                  assignment->spec->n_services ? cgroup_create_for_services(launch->sandbox, error)
                                               : open("/dev/null", O_WRONLY | O_CLOEXEC),
                  error) &&
           add_fd(launch->fds, fcntl(host->init_program, F_DUPFD_CLOEXEC, 0), error) &&
           add_fd(launch->fds, fcntl(host->syscall_filter, F_DUPFD_CLOEXEC, 0), error) &&
           add_fd(launch->fds, g_steal_fd(&launch->theirs), error) &&
           cgroup_create(launch->sandbox, assignment->spec->resources, launch->fds, error);
}

static void run_launcher(void *arg)
{
    g_autoptr(Launch) launch = arg;
    const Host *host = launch->sandbox->host;
    const Stored__Assignment *assignment = launch->assignment;
    g_autoptr(GArray) fds = launch->fds = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(fds, (GDestroyNotify)fd_clear);
    g_autofree char *token =
        assignment->spec->n_credentials ? g_build_filename(launch->folder, TOKEN_FOLDER, NULL) : g_strdup("");
    if ((!*token || pooled_folder_make(token, 0755, &launch->error)) &&
        loop_offload(gather_fds, launch, &launch->error)) {
        g_autofree char *code = *assignment->bundle
                                    ? code_path(host->code_dir, assignment->tenant, assignment->bundle)
                                    : g_strdup("");
        g_autofree char *v1_count =
            g_strdup_printf("%u", fds->len - (LAUNCH_FD_V1_TASKS - LAUNCH_FD_CONTROL));
        g_autofree char *memory =
            g_strdup_printf("%" G_GUINT64_FORMAT, assignment->spec->resources->memory_bytes);
        g_autofree char *image = image_path(host->images_dir, assignment);
        g_autofree char *root = g_build_filename(image, IMAGE_ROOT, NULL),
                        *trust = g_build_filename(image, IMAGE_TRUST, NULL);
        const char *argv[LAUNCH_ARG_COUNT + 1] = {
            host->launcher,
            [LAUNCH_ARG_STAGE] = host->stage_dir,
            [LAUNCH_ARG_IMAGE] = root,
            [LAUNCH_ARG_DIGEST] = assignment->image ? assignment->image->digest : "",
            [LAUNCH_ARG_USER] = user_of(assignment, "", &(uint32_t){ 0 }),
            [LAUNCH_ARG_CODE] = code,
            [LAUNCH_ARG_TRUST] = assignment->image ? trust : host->trust_dir,
            [LAUNCH_ARG_TOKEN] = token,
            [LAUNCH_ARG_V1_COUNT] = v1_count,
            [LAUNCH_ARG_MEMORY_BYTES] = memory,
            [LAUNCH_ARG_READ_ONLY] = assignment->spec->read_only_root ? "yes" : "",
        };
        process_run(argv, &g_array_index(fds, int, 0), fds->len, &launch->error);
    }
    fd_clear(&launch->theirs);
    launch->ended = TRUE;
    cond_broadcast(&launch->changed);
}

static gboolean hand_over_disk(void *arg, GError **error)
{
    const Launch *launch = arg;
    if (disk_slot(launch->disk) >= ID_RANGES)
        return fail(error, ERR_EXHAUSTED, "the host has more than %u loop devices", ID_RANGES);
    auto_fd mount = disk_mount(launch->disk, error);
    LaunchDisk handed = { .first_id = FIRST_ID + disk_slot(launch->disk) * LAUNCH_IDS,
                          .epoch = launch->assignment->epoch };
    LaunchRights rights = { .header = { CMSG_LEN(sizeof mount), SOL_SOCKET, SCM_RIGHTS } };
    memcpy(CMSG_DATA(&rights.header), &mount, sizeof mount);
    struct msghdr message = { .msg_iov = &(struct iovec){ &handed, sizeof handed },
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = sizeof rights };
    return mount >= 0 && (sendmsg(launch->ours, &message, MSG_NOSIGNAL) >= 0 || errno == EPIPE ||
                          fail_errno(error, "hand the disk to the launcher"));
}

gboolean sandbox_launch(const Sandbox *sandbox, const Stored__Assignment *assignment, const char *folder,
                        Disk **disk, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "make a socket");
    g_autoptr(Launch) launch = g_rc_box_new(Launch);
    *launch = (Launch){
        .sandbox = sandbox, .assignment = assignment, .folder = folder, .ours = ends[0], .theirs = ends[1]
    };
    coro_spawn(run_launcher, g_rc_box_acquire(launch));
    launch->disk = *disk = *disk ? *disk : disk_attach(folder, sandbox->host->tracker, error);
    char byte = 0;
    if (*disk && loop_offload(hand_over_disk, launch, error) &&
        coro_wait_fd(launch->ours, EV_READ, FOREVER) && read(launch->ours, &byte, 1) == 1)
        return TRUE;

    shutdown(launch->ours, SHUT_WR);
    while (!launch->ended)
        cond_wait_through(&launch->changed);
    return !*error && (!launch->error || fail_with(error, launch->error));
}

gboolean sandbox_switch_code(const Sandbox *sandbox, const Stored__Assignment *assignment, GError **error)
{
    const Host *host = sandbox->host;
    g_autofree char *code = code_path(host->code_dir, assignment->tenant, assignment->bundle);
    auto_fd user = cgroup_open_namespace(sandbox, "user", error);
    auto_fd mounts = user >= 0 ? cgroup_open_namespace(sandbox, "mnt", error) : -1;
    return mounts >= 0 &&
           process_run((const char *[]){ host->launcher, code, NULL }, (int[]){ user, mounts }, 2, error);
}
