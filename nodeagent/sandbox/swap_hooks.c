#include "nodeagent/sandbox/swap_hooks.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/loop/sync.h"
#include "nodeagent/disk/blank.h"
#include "nodeagent/sandbox/command.h"

#define CHECKS_AT_ONCE 4
/* init enforces the timeout. This is for a sandbox that is frozen meanwhile. */
#define SLACK_MS 10000

static gboolean run(const Sandbox *sandbox, const char *folder, WireType type, const Api__ExecStart *start,
                    const Stored__Assignment *assignment, GByteArray *output, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Link) link = link_open(folder, error);
    WireExit exit;
    return link && command_send(link, type, WIRE_NO_INPUT, start, assignment, sandbox, error) &&
           link_await_exit(link, deadline_in((int64_t)start->timeout_ms + SLACK_MS), output,
                           WIRE_OUTPUT_BYTES, &exit, error) &&
           (!exit.wait_status ||
            fail(error, ERR_PRECONDITION, "%s", exit_describe(exit, assignment, sandbox, arena)));
}

gboolean swap_hook_purge(const Sandbox *sandbox, const char *folder, const Stored__Assignment *assignment,
                         GByteArray *output, GError **error)
{
    const Api__Template *spec = assignment->spec;
    Api__ExecStart start = command_of(spec->purge, spec->n_purge, spec->swap_timeout_ms);
    return !spec->n_purge || run(sandbox, folder, WIRE_RUN_PURGE, &start, assignment, output, error) ||
           fail_in(error, "the purge failed: ");
}

void swap_hook_try_purge(const Sandbox *sandbox, const char *folder, const Stored__Assignment *assignment)
{
    g_autoptr(GByteArray) unused = g_byte_array_new();
    g_autoptr(GError) error = NULL;
    if (!swap_hook_purge(sandbox, folder, assignment, unused, &error) && !error_is(error, ERR_CANCELLED))
        log_runner(warning, assignment->name, "%s", error->message);
}

/* Its folder is among the runners' and has no assignment, so if this agent dies, the next clears it away. */
gboolean swap_hook_check(const Host *host, const Stored__Assignment *assignment, GByteArray *output,
                         GError **error)
{
    static Semaphore checks = { CHECKS_AT_ONCE };
    static unsigned count;
    if (!assignment->spec->n_check)
        return TRUE;
    g_autoptr(Permit) permit = semaphore_take(&checks);
    if (!permit)
        return coro_check(error);
    g_autofree char *id = g_strdup_printf("check-%u", ++count),
                    *folder = g_build_filename(host->runners_dir, id, NULL);
    g_autoptr(Sandbox) sandbox = sandbox_new(host, id);
    Stored__Assignment scratch = *assignment;
    scratch.id = id;
    Api__ExecStart start =
        command_of(scratch.spec->check, scratch.spec->n_check, scratch.spec->swap_timeout_ms);
    Disk *disk = blank_make_disk(host->blanks_dir, scratch.spec->resources->disk_bytes, folder, error)
                     ? disk_attach(folder, NULL, error)
                     : NULL;
    gboolean ok = disk && sandbox_launch(sandbox, &scratch, folder, &disk, error) &&
                  run(sandbox, folder, WIRE_RUN_COMMAND, &start, &scratch, output, error);

    g_autoptr(GError) remains = NULL;
    gboolean is_empty = sandbox_kill(sandbox, &remains) && sandbox_remove(sandbox, &remains);
    g_clear_pointer(&disk, disk_free);
    if (!is_empty || !loop_remove_tree(folder, &remains))
        log_runner(error, assignment->name, "clear away the check: %s", remains->message);
    return ok || fail_in(error, "the check failed: ");
}
