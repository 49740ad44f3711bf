#include "nodeagent/host/sandbox.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/loop/process.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/link.h"
#include "nodeagent/host/syscalls.h"
#include "nodeagent/wire/launch.h"
#include "proto/limits.h"

/* A sandbox's ids follow from its loop device, which makes them unique among all agents of a host. The range
 * is above what useradd hands out as subordinate ids, and stays clear of the sign bit. */
#define FIRST_ID 0x40000000U
#define ID_RANGES (0x40000000U / LAUNCH_IDS)

/* A sealed copy: no upgrade changes it under this agent, and no sandbox has a file of the host. */
static int load_init(GError **error)
{
    g_autofree char *path = sibling_program("torpor-init");
    g_autoptr(GBytes) program = file_read(path, 64 * MIB, error);
    if (!program)
        return -1;
    auto_fd fd = memfd_create("torpor-init", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && fd_write_all(fd, g_bytes_get_data(program, NULL), g_bytes_get_size(program)) &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) == 0)
        return g_steal_fd(&fd);
    error_set_errno(error, "load %s", path);
    return -1;
}

/* On the host, the files of a sandbox's root user are root's, setuid bits and all. */
static gboolean claim_state(Host *host, const char *state_dir, GError **error)
{
    if (!folder_make(state_dir, 0700, error))
        return FALSE;
    host->state_lock = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (host->state_lock < 0 || fchmod(host->state_lock, 0700) < 0)
        return fail_errno(error, "open %s", state_dir);
    if (flock(host->state_lock, LOCK_EX | LOCK_NB) < 0)
        return fail(error, ERR_PRECONDITION, "another torpor-node is using %s", state_dir);
    return folder_make(host->runners_dir, 0700, error) && folder_make(host->stage_dir, 0700, error);
}

Host *host_open(const char *state_dir, Arena *arena, GError **error)
{
    g_autofree char *launcher = sibling_program("torpor-launch");
    Host *host = arena_alloc(arena, sizeof *host);
    *host = (Host){
        arena_printf(arena, "%s/runners", state_dir), arena_printf(arena, "%s/code", state_dir),
        arena_printf(arena, "%s/blanks", state_dir),  arena_printf(arena, "%s/images/host", state_dir),
        arena_printf(arena, "%s/stage", state_dir),   .launcher = arena_strdup(arena, launcher)
    };
    gboolean ok = claim_state(host, state_dir, error) && (host->init_program = load_init(error)) >= 0 &&
                  (host->syscall_filter = syscall_filter_compile(error)) >= 0 &&
                  (host->cgroups = cgroups_open(state_dir, arena, error));
    return ok ? host : NULL;
}

typedef struct {
    const Host *host;
    const Stored__Assignment *assignment;
    const char *folder;
    const Volume *volume;
    GArray *fds;
} Launch;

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
    const Launch *launch = arg;
    const Host *host = launch->host;
    return add_fd(launch->fds, link_listen(launch->folder, error), error) &&
           add_fd(launch->fds, fcntl(host->init_program, F_DUPFD_CLOEXEC, 0), error) &&
           add_fd(launch->fds, fcntl(host->syscall_filter, F_DUPFD_CLOEXEC, 0), error) &&
           add_fd(launch->fds, volume_mount(launch->volume, error), error) &&
           cgroup_create(host->cgroups, launch->assignment->id, launch->assignment->spec->resources,
                         launch->fds, error);
}

gboolean sandbox_launch(const Host *host, const Stored__Assignment *assignment, const char *folder,
                        const Volume *volume, GError **error)
{
    if (volume_number(volume) >= ID_RANGES)
        return fail(error, ERR_EXHAUSTED, "the host has more than %u loop devices", ID_RANGES);
    g_autoptr(GArray) fds = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(fds, (GDestroyNotify)fd_clear);
    if (!loop_offload(gather_fds, &(Launch){ host, assignment, folder, volume, fds }, error))
        return FALSE;

    g_autofree char *code = *assignment->code_digest
                                ? code_path(host->code_dir, assignment->tenant, assignment->code_digest)
                                : g_strdup("");
    g_autofree char *first_id = g_strdup_printf("%u", FIRST_ID + volume_number(volume) * LAUNCH_IDS);
    g_autofree char *v1_count = g_strdup_printf("%u", fds->len - (LAUNCH_FD_V1_TASKS - LAUNCH_FD_CONTROL));
    const char *argv[LAUNCH_ARG_COUNT + 1] = {
        host->launcher,           [LAUNCH_ARG_STAGE] = host->stage_dir, [LAUNCH_ARG_IMAGE] = host->image_dir,
        [LAUNCH_ARG_CODE] = code, [LAUNCH_ARG_FIRST_ID] = first_id,     [LAUNCH_ARG_V1_COUNT] = v1_count,
    };
    return process_run(argv, &g_array_index(fds, int, 0), fds->len, error);
}
