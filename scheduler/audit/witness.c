/* A node's word counts only for its own runners. */
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/audit/trail.h"
#include "scheduler/state/pointers.h"

typedef struct {
    Region *region;
    const char *node, *tenant;
    GHashTable *verdicts; /* By ID/NAME. */
} Hearing;

static gboolean is_own(const Hearing *hearing, const char *name, const char *id, GError **error)
{
    g_autofree char *key = g_strconcat(id, "/", name, NULL);
    void *verdict = NULL;
    if (g_hash_table_lookup_extended(hearing->verdicts, key, NULL, &verdict))
        return verdict != NULL;
    gboolean is_so = pointers_has_been_on(hearing->region, hearing->node, hearing->tenant, name, id, error);
    g_hash_table_insert(hearing->verdicts, g_steal_pointer(&key), is_so ? (void *)hearing : NULL);
    return is_so;
}

gboolean trail_append_from(Region *region, const char *node, Stored__AuditBatch *batch, GError **error)
{
    if (!name_check("tenant", batch->tenant, error))
        return FALSE;
    g_autoptr(GHashTable) verdicts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Hearing hearing = { region, node, batch->tenant, verdicts };
    size_t events = 0, sums = 0;
    for (size_t i = 0; i < batch->n_events && !*error; i++) {
        Api__AuditEvent *event = batch->events[i];
        event->node = (char *)node;
        if (event->kind != API__AUDIT_KIND__AUDIT_KIND_API &&
            is_own(&hearing, event->runner, event->runner_id, error))
            batch->events[events++] = event;
    }
    for (size_t i = 0; i < batch->n_usage && !*error; i++)
        if (is_own(&hearing, batch->usage[i]->runner, batch->usage[i]->runner_id, error))
            batch->usage[sums++] = batch->usage[i];
    if (*error)
        return FALSE;
    if (events + sums < batch->n_events + batch->n_usage)
        log_node(warning, node, "%zu of its audit records are of no runner that it has had, and are left out",
                 batch->n_events + batch->n_usage - events - sums);
    batch->version = FORMAT_VERSION;
    batch->n_events = events;
    batch->n_usage = sums;
    return !(events + sums) || trail_append(region, batch, error);
}
