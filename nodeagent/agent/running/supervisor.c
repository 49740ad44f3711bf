#include "nodeagent/agent/running/supervisor.h"

#include "common/base/log.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/calls/call.h"
#include "nodeagent/runner/session.h"
#include "nodeagent/sandbox/link.h"
#include "nodeagent/sandbox/swap_hooks.h"

#define FIRST_PAUSE_MS 100L
#define LONGEST_PAUSE_MS 30000L
/* A process that has lived this long was not in a crash loop. */
#define STEADY_MS 10000

/* A connection on which nothing is asked ends when init does. */
static Link *reach_sandbox(Instance *instance, GError **error)
{
    Link *link = link_open(instance->folder, error);
    if (!error_is(*error, ERR_ABORTED))
        return link;
    g_clear_error(error);
    log_runner(info, instance->assignment->name, "the sandbox has ended; starting it again on its disk");
    if (instance_kill(instance, error) && instance_launch(instance, NULL, error))
        return link_open(instance->folder, error);
    report_disk_error(instance, *error);
    return NULL;
}

static void purge_if_due(Instance *instance)
{
    if (!instance->assignment->purge_is_due)
        return;
    swap_hook_try_purge(instance->sandbox, instance->folder, instance->assignment);
    instance->assignment->purge_is_due = coro_cancelled();
    g_autoptr(GError) ignored = NULL;
    instance_save(instance, &ignored);
}

/* Runs the runner process, or a swap, until it ends. Returns whether the next round is to follow at once. */
static gboolean run_once(Instance *instance, gboolean resume, SessionEnd *end)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Link) link = reach_sandbox(instance, &error);
    LinkFrame frame;
    if (link)
        purge_if_due(instance);
    if (link && !instance->assignment->is_swapping)
        services_keep_running(instance);
    if (!link) {
        log_runner(error, instance->assignment->name, "start: %s", error->message);
    } else if (instance->assignment->is_swapping) {
        g_clear_pointer(&link, link_free);
        return swap_advance(instance, end);
    } else if (instance->assignment->spec->n_command) {
        g_clear_pointer(&link, link_free);
        *end = session_run(&instance->session, resume);
    } else {
        g_autoptr(GError) ignored = NULL;
        link_receive(link, FOREVER, &frame, &ignored);
    }
    return FALSE;
}

static void supervise(Instance *instance, gboolean resume)
{
    int64_t pause_ms = FIRST_PAUSE_MS;
    for (uint64_t last_blamed = 0; !coro_cancelled() && !instance->session.suspended; resume = FALSE) {
        int64_t steady_at = deadline_in(STEADY_MS);
        SessionEnd end = { 0 };
        if (run_once(instance, resume, &end) || coro_cancelled() || instance->session.suspended)
            continue;
        /* The pause starts afresh with each input, so one input's crashes do not delay the next. */
        if (end.acknowledged || deadline_passed(steady_at) ||
            (end.input_in_hand && end.input_in_hand != last_blamed))
            pause_ms = FIRST_PAUSE_MS;
        last_blamed = end.input_in_hand;
        session_pause(&instance->session, pause_ms);
        pause_ms = MIN(pause_ms * 2, LONGEST_PAUSE_MS);
    }
}

static void supervise_new(void *instance)
{
    supervise(instance, FALSE);
}

static void supervise_resumed(void *instance)
{
    supervise(instance, TRUE);
}

static void note_activity(void *instance)
{
    activity_note(instance);
}

static Cluster__CommitResponse *commit_with_disk(void *instance, Cluster__CommitRequest *request,
                                                 Arena *arena, GError **error)
{
    for (int64_t delay_ms = 0;; uplink_back_off(&delay_ms)) {
        Cluster__CommitResponse *response =
            coro_check(error) ? upload_with_commit(instance, request, arena, error) : NULL;
        activity_note_snapshot(instance, *error);
        if (!error_is_transient(*error) && !error_is(*error, ERR_EXHAUSTED))
            return response;
        g_clear_error(error);
    }
}

/* While snapshots fail, a turn does not wait for one. The watcher keeps trying. */
static Cluster__CommitResponse *commit_turn(void *arg, Cluster__CommitRequest *request, Arena *arena,
                                            GError **error)
{
    Instance *instance = arg;
    if (instance->assignment->spec->skip_turn_snapshots ||
        instance_count_writes(instance) == instance->uploads.stored_writes)
        return uplink_call(instance->node->uplink, "Commit", request, arena, error);
    if (!instance->report.snapshot_problem) {
        g_autoptr(GError) cause = NULL;
        Cluster__CommitResponse *response = upload_with_commit(instance, request, arena, &cause);
        if (response)
            return response;
        activity_note_snapshot(instance, cause);
    }
    for (int64_t delay_ms = 0; !upload_flush(instance) && uplink_back_off(&delay_ms);)
        ;
    return uplink_call(instance->node->uplink, "Commit", request, arena, error);
}

void supervisor_start(Instance *instance, gboolean resume)
{
    const Node *node = instance->node;
    instance->session =
        (SessionContext){ .uplink = node->uplink,
                          .assignment = instance->assignment,
                          .instance = instance_describe(instance, instance->arena),
                          .folder = instance->folder,
                          .sandbox = instance->sandbox,
                          .grace_ms = (int64_t)node->config->grace_ms,
                          .owner = instance,
                          .note_activity = note_activity,
                          .commit_with_disk = commit_with_disk,
                          .commit_turn = commit_turn,
                          /* A resumed process may have an input, until its session finds out. */
                          .input_in_hand = resume && instance->assignment->spec->n_command };
    instance->supervisor = coro_start(resume ? supervise_resumed : supervise_new, instance);
}

void supervisor_suspend(Instance *instance)
{
    SessionContext *context = &instance->session;
    context->suspending = TRUE;
    cond_broadcast(&context->changed);
    activity_note(instance);
    int64_t deadline = deadline_in(context->grace_ms);
    while (instance->supervisor && instance->assignment->spec->n_command && !context->suspended &&
           instance_is_usable(instance) && cond_wait(&context->changed, deadline))
        ;
    supervisor_stop(instance);
}

void supervisor_stop(Instance *instance)
{
    g_clear_pointer(&instance->supervisor, coro_stop);
}
