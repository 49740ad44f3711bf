#include "nodeagent/sandbox/host.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/loop/process.h"
#include "nodeagent/sandbox/sandbox_internal.h"
#include "nodeagent/sandbox/syscalls.h"
#include "proto/limits.h"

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
    *host = (Host){ .runners_dir = arena_printf(arena, "%s/runners", state_dir),
                    .code_dir = arena_printf(arena, "%s/code", state_dir),
                    .blanks_dir = arena_printf(arena, "%s/blanks", state_dir),
                    .images_dir = arena_printf(arena, "%s/images", state_dir),
                    .stage_dir = arena_printf(arena, "%s/stage", state_dir),
                    .trust_dir = arena_printf(arena, "%s/trust", state_dir),
                    .spare_dir = arena_printf(arena, "%s/spare", state_dir),
                    .launcher = arena_strdup(arena, launcher) };
    gboolean ok = claim_state(host, state_dir, error) && (host->init_program = load_init(error)) >= 0 &&
                  (host->syscall_filter = syscall_filter_compile(error)) >= 0 &&
                  (host->cgroups = cgroups_open(state_dir, arena, error));
    return ok ? host : NULL;
}
