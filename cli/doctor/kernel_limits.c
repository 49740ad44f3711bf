/* Checks the host-wide kernel resources that all sandboxes draw on. Each sandbox has a limit, but as with
 * CPU time, the limits may add up to more than the host has. */
#include <inttypes.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "common/base/file.h"
#include "nodeagent/wire/shares.h"

/* A total is too small if fewer than this many runners at their limit would exhaust it. */
#define LEAST_FULL_SHARES 3
/* The defaults of the node's `max_runners` and of a template's `pids`. */
#define USUAL_MAX_RUNNERS 1000
#define USUAL_PROCESSES 4096

typedef struct {
    const char *unit;
    uint64_t total, used;
    uint64_t share;   /* The limit of one runner. */
    uint64_t average; /* How much each runner of a full node should be able to have. */
} KernelLimit;

static gboolean read_sysctl(const char *name, uint64_t *value, GError **error)
{
    g_autofree char *path = g_strconcat("/proc/sys/", name, NULL), *text = file_read_text(path, error);
    if (!text)
        return FALSE;
    *value = g_ascii_strtoull(text, NULL, 10);
    return TRUE;
}

static const char *judge(KernelLimit limit, uint32_t runners, Arena *arena, GError **error)
{
    const char *found = arena_printf(arena, "%" PRIu64 " %s for all runners, and %" PRIu64 " for each",
                                     limit.total, limit.unit, limit.share);
    if (limit.total < LEAST_FULL_SHARES * limit.share)
        return found_warning(error, "%s: a few runners can use them up", found);
    if (limit.total < runners * limit.average)
        return found_warning(error, "%s: too few for the %u runners of max_runners", found, runners);
    if (limit.used > limit.total / 4 * 3)
        return found_warning(error, "%s: %" PRIu64 " are in use", found, limit.used);
    return found;
}

/* The reserve is for the host's own terminals. */
static const char *probe_terminals(const void *runners, Arena *arena, GError **error)
{
    uint64_t most = 0, reserve = 0, used = 0;
    if (!read_sysctl("kernel/pty/max", &most, error) || !read_sysctl("kernel/pty/reserve", &reserve, error) ||
        !read_sysctl("kernel/pty/nr", &used, error))
        return NULL;
    KernelLimit terminals = { .unit = "terminals",
                              .total = most - MIN(most, reserve),
                              .used = used,
                              .share = SHARE_TERMINALS,
                              .average = 2 };
    return judge(terminals, *(const uint32_t *)runners, arena, error);
}

static const char *probe_processes(const void *runners, Arena *arena, GError **error)
{
    uint64_t ids = 0, threads = 0;
    if (!read_sysctl("kernel/pid_max", &ids, error) || !read_sysctl("kernel/threads-max", &threads, error))
        return NULL;
    KernelLimit processes = { .unit = "processes and threads",
                              .total = share_of_processes_for_all(MIN(ids, threads)),
                              .share = USUAL_PROCESSES,
                              .average = 8 };
    return judge(processes, *(const uint32_t *)runners, arena, error);
}

/* These are limits for each user of the host, and each runner counts as a user of its own. */
static const char *probe_inotify(const void *unused, Arena *arena, GError **error)
{
    uint64_t instances = 0, watches = 0;
    if (!read_sysctl("fs/inotify/max_user_instances", &instances, error) ||
        !read_sysctl("fs/inotify/max_user_watches", &watches, error))
        return NULL;
    const char *found =
        arena_printf(arena, "each runner can have up to %" PRIu64 " instances and %" PRIu64 " watches",
                     MIN(instances, SHARE_INOTIFY_INSTANCES), watches);
    if (instances < SHARE_INOTIFY_INSTANCES || watches < SHARE_LEAST_INOTIFY_WATCHES)
        return found_warning(error, "%s: fewer than its share", found);
    return found;
}

static const char *probe_process_ids(const void *unused, Arena *arena, GError **error)
{
    if (access("/proc/sys/kernel/ns_last_pid", F_OK) < 0)
        return found_warning(error, "process ids begin at 1 after each wake, so old pid files may mislead");
    return "a runner can get different process ids after each wake";
}

void doctor_check_kernel_limits(Report *report, uint32_t max_runners)
{
    static const Check checks[] = {
        { .name = "terminals", .probe = probe_terminals, .remedy = "Raise the sysctl kernel.pty.max." },
        { .name = "processes",
          .probe = probe_processes,
          .remedy = "Raise the sysctls kernel.pid_max and kernel.threads-max, and restart the agent." },
        { .name = "inotify",
          .probe = probe_inotify,
          .remedy = "Raise the sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches." },
        { .name = "process-ids",
          .probe = probe_process_ids,
          .remedy = "Boot a kernel with CONFIG_CHECKPOINT_RESTORE." },
    };
    uint32_t runners = max_runners ? max_runners : USUAL_MAX_RUNNERS;
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++)
        report_check(report, &checks[i], NULL, &runners);
}
