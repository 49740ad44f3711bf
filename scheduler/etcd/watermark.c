#include "scheduler/etcd/watermark.h"

#include <inttypes.h>

#include "common/base/log.h"

/* Each check renews the marker lease. */
#define MARKER_LEASE_SECONDS 3600

static gboolean check_not_behind(const Watermark *watermark, GError **error)
{
    return !watermark->problem || fail(error, ERR_UNAVAILABLE, "%s", watermark->problem);
}

gboolean watermark_note(Watermark *watermark, int64_t expected, int64_t revision, GError **error)
{
    if (revision < expected && !watermark->problem) {
        watermark->problem = g_strdup_printf(
            "etcd is at revision %" PRId64 ", but this cluster has seen it at revision %" PRId64
            ", so etcd is empty or an older copy, and nothing is served. Start etcd on its own data folder. "
            "If this is a restore from a backup, set `hold_deletions: true` and restart the schedulers",
            revision, expected);
        log_error("%s", watermark->problem);
    }
    if (!check_not_behind(watermark, error))
        return FALSE;
    watermark->highest = MAX(watermark->highest, revision);
    return TRUE;
}

/* Zero after an error. A full etcd still answers this. */
static int64_t ask_revision(Members *members, Arena *arena, GError **error)
{
    Etcd__Range range = ETCD__RANGE__INIT;
    range.key = "torpor";
    const Etcd__Page *page = members_send(members, METHOD_RANGE, &range, NULL, arena, error);
    if (page && page->header)
        return page->header->revision;
    if (page)
        error_set(error, ERR_UNAVAILABLE, "etcd's answer has no revision");
    return 0;
}

/* Grants the marker lease. The revision is read again afterwards, to be sure that the lease did not go to the
 * right etcd. */
static void grant_marker_lease(Watermark *watermark, Members *members, Arena *arena)
{
    g_autoptr(GError) outage = NULL;
    Etcd__GrantRequest request = ETCD__GRANT_REQUEST__INIT;
    request.seconds = MARKER_LEASE_SECONDS;
    const Etcd__LeaseTerms *terms = members_send(members, METHOD_GRANT, &request, NULL, arena, &outage);
    if (terms && ask_revision(members, arena, &outage) < watermark->highest && !outage)
        watermark->marker_lease = terms->id;
}

static void check_for_recovery(Watermark *watermark, Members *members, Arena *arena)
{
    g_autoptr(GError) outage = NULL;
    Etcd__RenewRequest request = ETCD__RENEW_REQUEST__INIT;
    request.id = watermark->marker_lease;
    const Etcd__LeaseTerms *terms =
        request.id ? members_send(members, METHOD_RENEW, &request, NULL, arena, &outage) : NULL;
    if (outage || (terms && terms->seconds > 0))
        return;
    if (ask_revision(members, arena, &outage) >= watermark->highest) {
        log_info("etcd has its data again");
        g_clear_pointer(&watermark->problem, g_free);
        watermark->marker_lease = 0;
    } else if (!outage) {
        grant_marker_lease(watermark, members, arena);
    }
}

gboolean watermark_check(Watermark *watermark, Members *members, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!watermark->problem) {
        int64_t expected = watermark->highest, revision = ask_revision(members, arena, error);
        return revision && watermark_note(watermark, expected, revision, error);
    }
    if (!watermark->is_checking) {
        watermark->is_checking = TRUE;
        check_for_recovery(watermark, members, arena);
        watermark->is_checking = FALSE;
    }
    return check_not_behind(watermark, error);
}
