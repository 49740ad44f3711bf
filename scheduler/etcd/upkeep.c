#include "scheduler/etcd/upkeep.h"

#include "common/base/log.h"
#include "common/metrics/metrics.h"
#include "proto/limits.h"
#include "scheduler/etcd/members.h"
#include "scheduler/etcd/quota_metric.h"

#define DEFAULT_QUOTA_BYTES ((int64_t)(2 * GIB))
/* Stands in for the quota of an etcd that has none. */
#define UNLIMITED_QUOTA_BYTES ((int64_t)(1024 * GIB))
#define QUOTA_LIFE_MS 300000
#define NEARLY_FULL_QUOTA_LIFE_MS 10000

#define IDLE_MEASURE_MS 5000
#define BUSY_MEASURE_MS 100
#define FULL_MEASURE_MS 500
#define STATUS_TIMEOUT_MS 10000
/* Both compaction and defragmentation go through the whole file. */
#define RECLAIM_TIMEOUT_MS 600000
/* A compaction leaves this much history, for watches and for lists in progress. */
#define KEPT_HISTORY_MS 1000
/* A scheduler that is not elected waits this long for the elected one to free space in a full etcd. */
#define WAIT_FOR_ELECTED_MS 3000
#define AWAIT_SPACE_TIMEOUT_MS 15000

static const Etcd__Unread nothing = ETCD__UNREAD__INIT;

struct Upkeep {
    Etcd *etcd;
    const gboolean *is_elected;
    EtcdSpace space;
    int64_t revision;
    int64_t full_since; /* All times here are on the monotonic clock. */

    int64_t quota_read_at;
    uint64_t term_at_quota;

    gboolean is_reclaiming, is_hurried;
    int64_t cooldown_until; /* Until this time, only growth of the history starts another compaction. */
    int64_t stuck_revision; /* At this revision, defragmentation has left etcd full. */
    Cond measured;
};

/* ---- Measuring */

static const Etcd__MemberStatus *ask_status(const Upkeep *upkeep, size_t member, Arena *arena, GError **error)
{
    const Etcd__MemberStatus *status = members_call_one(upkeep->etcd->members, member, METHOD_STATUS,
                                                        &nothing, STATUS_TIMEOUT_MS, arena, error);
    if (status && !status->header)
        error_set(error, ERR_UNAVAILABLE, "etcd's status has no revision");
    return *error ? NULL : status;
}

/* The quota changes only when a member restarts, which often begins a new term of Raft. */
static gboolean is_quota_stale(const Upkeep *upkeep, const Etcd__MemberStatus *status)
{
    gboolean is_nearly_full = status->file_bytes >= upkeep->space.quota_bytes / 2 || status->n_problems;
    return status->raft_term != upkeep->term_at_quota ||
           deadline_passed(upkeep->quota_read_at +
                           1000L * (is_nearly_full ? NEARLY_FULL_QUOTA_LIFE_MS : QUOTA_LIFE_MS));
}

static void learn_quota(Upkeep *upkeep, size_t member, const Etcd__MemberStatus *status)
{
    int64_t bytes = status->quota_bytes;
    if (!bytes && is_quota_stale(upkeep, status)) {
        g_autoptr(GError) error = NULL;
        upkeep->quota_read_at = g_get_monotonic_time();
        upkeep->term_at_quota = status->raft_term;
        if (!(bytes = quota_metric_fetch(upkeep->etcd->config, member, &error)))
            log_warning("read etcd's quota: %s", error->message);
    }
    if (!bytes)
        return;
    bytes = bytes < 0 ? UNLIMITED_QUOTA_BYTES : bytes;
    if (bytes != upkeep->space.quota_bytes)
        upkeep->stuck_revision = 0;
    upkeep->space.quota_bytes = bytes;
}

static gboolean has_alarm(const Etcd__MemberStatus *status)
{
    for (size_t i = 0; i < status->n_problems; i++)
        if (strstr(status->problems[i], "NOSPACE"))
            return TRUE;
    return FALSE;
}

static gboolean measure(Upkeep *upkeep, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdSpace *space = &upkeep->space;
    size_t member = members_current(upkeep->etcd->members);
    const Etcd__MemberStatus *status = ask_status(upkeep, member, arena, error);
    if (!status)
        return FALSE;
    learn_quota(upkeep, member, status);
    upkeep->revision = status->header->revision;
    space->file_bytes = status->file_bytes;
    space->used_bytes = status->used_bytes;
    if (!space->record_bytes || space->record_bytes > space->used_bytes)
        space->record_bytes = space->used_bytes;

    gboolean is_full = has_alarm(status) || space->file_bytes >= space->quota_bytes;
    if (is_full && !space->is_full) {
        log_warning("etcd is at its quota, and refuses writes");
        upkeep->full_since = g_get_monotonic_time();
    } else if (space->is_full && !is_full) {
        log_info("etcd has room again");
    }
    space->is_full = is_full;
    members_pressure(upkeep->etcd->members)->is_refusing = FALSE;
    cond_broadcast(&upkeep->measured);
    return TRUE;
}

/* ---- Reclaiming space */

static gboolean compact(Upkeep *upkeep, GError **error)
{
    static Metric compactions = { .type = METRIC_COUNTER,
                                  .name = "torpor_etcd_compactions_total",
                                  .help = "Compactions that etcd's size has called for." };
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    Members *members = upkeep->etcd->members;
    Etcd__CompactRequest request = ETCD__COMPACT_REQUEST__INIT;
    request.revision = upkeep->revision;
    request.physical = TRUE;
    if (!upkeep->space.is_full)
        coro_sleep(KEPT_HISTORY_MS);
    if (members_call_one(members, members_current(members), METHOD_COMPACT, &request, RECLAIM_TIMEOUT_MS,
                         arena, &cause))
        metric_add(&compactions, 1);
    /* ERR_PRECONDITION means that etcd is already compacted that far. */
    else if (!error_is(cause, ERR_PRECONDITION))
        return fail_with(error, cause);
    if (!measure(upkeep, error))
        return FALSE;
    upkeep->space.record_bytes = upkeep->space.used_bytes;
    return TRUE;
}

/* A member answers nothing during its defragmentation, and etcd reuses free pages by itself. So this waits
 * until the file is near the quota. A full etcd does not update its count of the bytes in use. */
static gboolean needs_defragmenting(const EtcdSpace *space, int64_t file_bytes, int64_t used_bytes)
{
    int64_t eighth = space->quota_bytes / 8;
    return file_bytes >= 7 * eighth && (space->is_full || file_bytes - used_bytes >= eighth);
}

/* Returns the size of the member's file afterwards, or zero. */
static int64_t defragment(Upkeep *upkeep, size_t member, GError **error)
{
    static Metric runs = { .type = METRIC_COUNTER,
                           .name = "torpor_etcd_defragmentations_total",
                           .help = "Defragmentations of a member of etcd." };
    g_autoptr(Arena) arena = arena_new();
    Members *members = upkeep->etcd->members;
    const Etcd__MemberStatus *status = ask_status(upkeep, member, arena, error);
    if (status && needs_defragmenting(&upkeep->space, status->file_bytes, status->used_bytes)) {
        log_info("defragmenting etcd at %s", upkeep->etcd->config->endpoints[member]);
        members_avoid(members, member);
        if (!members_call_one(members, member, METHOD_DEFRAGMENT, &nothing, RECLAIM_TIMEOUT_MS, arena, error))
            return 0;
        metric_add(&runs, 1);
        status = ask_status(upkeep, member, arena, error);
    }
    return status ? status->file_bytes : 0;
}

static gboolean clear_alarms(const Upkeep *upkeep, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Members *members = upkeep->etcd->members;
    Etcd__AlarmRequest request = ETCD__ALARM_REQUEST__INIT;
    request.kind = ETCD__ALARM_KIND__NOSPACE;
    const Etcd__AlarmResponse *raised = members_call(members, METHOD_ALARM, &request, NULL, arena, error);
    request.action = ETCD__ALARM_REQUEST__ACTION__DEACTIVATE;
    for (size_t i = 0; raised && i < raised->n_alarms; i++) {
        request.member = raised->alarms[i]->member;
        if (!members_call(members, METHOD_ALARM, &request, NULL, arena, error))
            return FALSE;
    }
    return raised != NULL;
}

/* One member at a time, so that the others go on serving. A member that is down does not hold up the rest. */
static gboolean shrink_files(Upkeep *upkeep, GError **error)
{
    int64_t revision = upkeep->revision, largest_bytes = 0;
    gboolean has_missed_one = FALSE;
    for (size_t member = 0; member < upkeep->etcd->config->n_endpoints; member++) {
        g_autoptr(GError) cause = NULL;
        int64_t file_bytes = defragment(upkeep, member, &cause);
        largest_bytes = MAX(largest_bytes, file_bytes);
        has_missed_one |= cause != NULL;
        if (cause)
            log_warning("defragment: %s", cause->message);
    }
    if (largest_bytes >= upkeep->space.quota_bytes) {
        log_error("etcd's records alone fill its quota: delete runners, or raise quota-backend-bytes");
        upkeep->stuck_revision = has_missed_one ? 0 : revision;
    } else if (largest_bytes && upkeep->space.is_full && !clear_alarms(upkeep, error)) {
        return FALSE;
    }
    return measure(upkeep, error);
}

static gboolean is_shrinking_due(const Upkeep *upkeep)
{
    const EtcdSpace *space = &upkeep->space;
    if (!deadline_passed(upkeep->cooldown_until))
        return FALSE;
    if (!space->is_full)
        return *upkeep->is_elected && needs_defragmenting(space, space->file_bytes, space->used_bytes);
    return !upkeep_is_stuck_full(upkeep) &&
           (*upkeep->is_elected || deadline_passed(upkeep->full_since + WAIT_FOR_ELECTED_MS * 1000L));
}

/* The history may take a sixteenth of the space that the records leave, and at least 1/64 of the quota. */
static gboolean is_compaction_due(const Upkeep *upkeep)
{
    const EtcdSpace *space = &upkeep->space;
    int64_t history_bytes = MAX((space->quota_bytes - space->record_bytes) / 16, space->quota_bytes / 64);
    return space->used_bytes - space->record_bytes >= history_bytes ||
           (upkeep->is_hurried && deadline_passed(upkeep->cooldown_until));
}

static void reclaim_space(void *arg)
{
    Upkeep *upkeep = arg;
    g_autoptr(GError) error = NULL;
    int64_t began_at = g_get_monotonic_time();
    upkeep->is_hurried = FALSE;
    gboolean ok = compact(upkeep, &error);
    gboolean shrinks = ok && is_shrinking_due(upkeep);
    if (!ok || (shrinks && !shrink_files(upkeep, &error)))
        log_warning("make room in etcd: %s", error->message);
    int64_t now = g_get_monotonic_time();
    if (deadline_passed(upkeep->cooldown_until))
        upkeep->cooldown_until = now + MIN(now - began_at, 30L * G_USEC_PER_SEC);
    if (error)
        coro_sleep(FULL_MEASURE_MS);
    upkeep->is_reclaiming = FALSE;
}

static void keep_measuring(void *arg)
{
    Upkeep *upkeep = arg;
    Pressure *pressure = members_pressure(upkeep->etcd->members);
    for (;;) {
        g_autoptr(GError) outage = NULL; /* Other calls to etcd report an outage. */
        size_t written_bytes = pressure->written_bytes;
        if (measure(upkeep, &outage) && !upkeep->is_reclaiming &&
            (is_compaction_due(upkeep) || is_shrinking_due(upkeep))) {
            upkeep->is_reclaiming = TRUE;
            coro_spawn(reclaim_space, upkeep);
        }
        pressure->noticed_bytes = written_bytes + upkeep->space.quota_bytes / 128;
        coro_sleep(BUSY_MEASURE_MS);
        gboolean is_urgent = upkeep->space.is_full || upkeep->is_hurried || pressure->is_refusing;
        cond_wait(&pressure->changed, deadline_in(is_urgent ? FULL_MEASURE_MS : IDLE_MEASURE_MS));
    }
}

Upkeep *upkeep_start(Etcd *etcd, const gboolean *is_elected)
{
    Upkeep *upkeep = g_new(Upkeep, 1);
    *upkeep = (Upkeep){ .etcd = etcd, .is_elected = is_elected, .space.quota_bytes = DEFAULT_QUOTA_BYTES };
    coro_spawn(keep_measuring, upkeep);
    return upkeep;
}

EtcdSpace upkeep_space(const Upkeep *upkeep)
{
    EtcdSpace space = upkeep->space;
    space.is_full |= members_pressure(upkeep->etcd->members)->is_refusing;
    return space;
}

void upkeep_hurry(Upkeep *upkeep)
{
    if (!upkeep->is_hurried)
        cond_broadcast(&members_pressure(upkeep->etcd->members)->changed);
    upkeep->is_hurried = TRUE;
}

gboolean upkeep_is_stuck_full(const Upkeep *upkeep)
{
    return upkeep->space.is_full && upkeep->revision == upkeep->stuck_revision;
}

gboolean upkeep_await_space(Upkeep *upkeep)
{
    int64_t deadline = deadline_in(AWAIT_SPACE_TIMEOUT_MS);
    while (upkeep_space(upkeep).is_full)
        if (upkeep_is_stuck_full(upkeep) || !cond_wait(&upkeep->measured, deadline))
            return FALSE;
    return TRUE;
}

void upkeep_try_again(Upkeep *upkeep)
{
    upkeep->stuck_revision = upkeep->cooldown_until = 0;
}
