#include "nodeagent/agent/keeper.h"

#include "common/base/log.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/repair.h"
#include "nodeagent/agent/swap.h"
#include "nodeagent/agent/upload.h"
#include "nodeagent/host/errand.h"
#include "nodeagent/host/link.h"
#include "nodeagent/runner/session.h"
#include "nodeagent/visits/visit.h"

#define FIRST_PAUSE_MS 100L
#define LONGEST_PAUSE_MS 30000L
/* A process that has lived this long was not in a crash loop. */
#define STEADY_MS 10000

gboolean keeper_attach(Instance *instance, GError **error)
{
    if (!instance->volume)
        instance->volume = volume_attach(instance->folder, instance->node->host->tracker, error);
    repair_if_damaged(instance, *error);
    return instance->volume != NULL;
}

gboolean keeper_kill(const Instance *instance, GError **error)
{
    const Node *node = instance->node;
    if (!cgroup_kill(node->host->cgroups, instance->id, error))
        return FALSE;
    if (node->network) {
        network_detach(node->network, instance->id);
        writers_forget(node->writers, instance->cgroup);
    }
    return cgroup_remove(node->host->cgroups, instance->id, error);
}

gboolean keeper_connect(Instance *instance, GError **error)
{
    const Node *node = instance->node;
    instance->cgroup = cgroup_number(node->host->cgroups, instance->id);
    instance->stored_writes = UINT64_MAX;
    return (!instance->cgroup || writers_watch(node->writers, instance->cgroup, error)) &&
           network_attach(node->network, instance->assignment, instance->folder,
                          volume_number(instance->volume), error);
}

gboolean keeper_launch(Instance *instance, const Cluster__Grant *grant, GError **error)
{
    if (!sandbox_launch(instance->node->host, instance->assignment, instance->folder, &instance->volume,
                        error))
        return FALSE;
    instance->launched_at = g_get_monotonic_time();
    g_free(instance->swap.mounted);
    instance->swap.mounted = g_strdup(instance->assignment->bundle);
    if (instance->node->fenced || instance->stale || instance->idle.dozing ||
        !instance_check_usable(instance, NULL))
        instance_apply_freeze(instance);
    /* A grant that cannot be fetched now is fetched later. */
    return keeper_connect(instance, error) &&
           (network_grant(instance->node->network, instance->id, grant, grant ? error : NULL) || !grant);
}

/* A connection on which nothing is asked ends when init does. */
static Link *reach_sandbox(Instance *instance, GError **error)
{
    Link *link = link_open(instance->folder, error);
    if (!error_is(*error, ERR_ABORTED))
        return link;
    g_clear_error(error);
    log_runner(info, instance->assignment->name, "the sandbox has ended; starting it again on its disk");
    if (keeper_kill(instance, error) && keeper_launch(instance, NULL, error))
        return link_open(instance->folder, error);
    repair_if_damaged(instance, *error);
    return NULL;
}

static void purge_if_due(Instance *instance)
{
    if (!instance->assignment->purge_is_due)
        return;
    errand_try_purge(instance->node->host, instance->folder, instance->assignment);
    instance->assignment->purge_is_due = coro_cancelled();
    instance_save(instance, NULL);
}

/* TRUE if the next round is to follow at once. */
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
        *end = session_run(&instance->seat, resume);
    } else {
        link_receive(link, FOREVER, &frame, NULL);
    }
    return FALSE;
}

static void keep(Instance *instance, gboolean resume)
{
    int64_t pause_ms = FIRST_PAUSE_MS;
    for (uint64_t last_blamed = 0; !coro_cancelled() && !instance->seat.suspended; resume = FALSE) {
        int64_t steady_at = deadline_in(STEADY_MS);
        SessionEnd end = { 0 };
        if (run_once(instance, resume, &end) || coro_cancelled() || instance->seat.suspended)
            continue;
        /* One input's crashes are not held against the next. */
        if (end.acknowledged || deadline_passed(steady_at) ||
            (end.input_in_hand && end.input_in_hand != last_blamed))
            pause_ms = FIRST_PAUSE_MS;
        last_blamed = end.input_in_hand;
        session_pause(&instance->seat, pause_ms);
        pause_ms = MIN(pause_ms * 2, LONGEST_PAUSE_MS);
    }
}

static void keep_new(void *instance)
{
    keep(instance, FALSE);
}

static void keep_resumed(void *instance)
{
    keep(instance, TRUE);
}

static void stir(void *instance)
{
    idle_stir(instance);
}

static Cluster__CommitResponse *commit_with_disk(void *instance, Cluster__CommitRequest *request,
                                                 Arena *arena, GError **error)
{
    for (int64_t delay_ms = 0;; seat_back_off(&delay_ms)) {
        Cluster__CommitResponse *response =
            coro_check(error) ? upload_with_commit(instance, request, arena, error) : NULL;
        idle_note_snapshot(instance, *error);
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
        instance_count_writes(instance) == instance->stored_writes)
        return seat_call(&instance->seat, "Commit", request, arena, error);
    if (!instance->idle.problem) {
        g_autoptr(GError) cause = NULL;
        Cluster__CommitResponse *response = upload_with_commit(instance, request, arena, &cause);
        if (response)
            return response;
        idle_note_snapshot(instance, cause);
    }
    for (int64_t delay_ms = 0; !upload_flush(instance) && seat_back_off(&delay_ms);)
        ;
    return seat_call(&instance->seat, "Commit", request, arena, error);
}

void keeper_start(Instance *instance, gboolean resume)
{
    const Node *node = instance->node;
    instance->seat = (Seat){ .uplink = node->uplink,
                             .assignment = instance->assignment,
                             .instance = instance_describe(instance, instance->arena),
                             .folder = instance->folder,
                             .cgroups = node->host->cgroups,
                             .grace_ms = (int64_t)node->config->grace_ms,
                             .owner = instance,
                             .stir = stir,
                             .commit_with_disk = commit_with_disk,
                             .commit_turn = commit_turn,
                             /* Until its session knows better. */
                             .input_in_hand = resume && instance->assignment->spec->n_command };
    instance->is_open = TRUE;
    instance->keeper = coro_start(resume ? keep_resumed : keep_new, instance);
}

void keeper_suspend(Instance *instance)
{
    Seat *seat = &instance->seat;
    seat->suspending = TRUE;
    cond_broadcast(&seat->changed);
    idle_stir(instance);
    int64_t deadline = deadline_in(seat->grace_ms);
    while (instance->keeper && instance->assignment->spec->n_command && !seat->suspended &&
           instance_check_usable(instance, NULL) && cond_wait(&seat->changed, deadline))
        ;
    keeper_stop(instance);
}

void keeper_stop(Instance *instance)
{
    g_clear_pointer(&instance->keeper, coro_stop);
}
