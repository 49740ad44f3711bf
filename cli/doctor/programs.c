/* Checks that the programs which the daemons run are installed. */
#include "cli/doctor/checks.h"
#include "common/base/file.h"
#include "common/loop/process.h"

static const char *probe_program(const void *name, Arena *arena, GError **error)
{
    char *path = g_find_program_in_path(name);
    return path ? arena_take(arena, path) : found_fault(error, "there is no program %s", (const char *)name);
}

static const char *probe_own_programs(const void *unused, Arena *arena, GError **error)
{
    static const char *const names[] = { "torpor-node", "torpor-launch", "torpor-init", "torpor-bridge" };
    const char *path = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (!(path = probe_program(arena_take(arena, sibling_program(names[i])), arena, error)))
            return NULL;
    return arena_printf(arena, "Torpor's own are in %s", arena_take(arena, g_path_get_dirname(path)));
}

void doctor_check_programs(Report *report)
{
    report_check(report,
                 &(Check){ .name = "programs",
                           .probe = probe_own_programs,
                           .remedy = "Install Torpor again: its programs belong in one folder." },
                 NULL, NULL);
    report_check(
        report,
        &(Check){ .name = "mke2fs", .probe = probe_program, .remedy = "Run `apt install e2fsprogs`." }, NULL,
        "/sbin/mke2fs");
    report_check(
        report,
        &(Check){ .name = "e2fsck", .probe = probe_program, .remedy = "Run `apt install e2fsprogs`." }, NULL,
        "/sbin/e2fsck");
}

void doctor_check_etcd_program(Report *report)
{
    report_check(report,
                 &(Check){ .name = "etcd-program",
                           .probe = probe_program,
                           .remedy = "Run `apt install etcd-server`." },
                 NULL, "etcd");
}
