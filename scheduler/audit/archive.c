#include "scheduler/audit/audit_internal.h"
#include "scheduler/state/encryption/vaults.h"

#define SEGMENT_BATCHES 1024

typedef struct {
    Stored__AuditSegment segment;
    Span span;
    size_t bytes;
    Tail tail; /* The tail as it was last read. */
} Draft;

typedef gboolean (*TenantFunc)(SchedulerContext *context, const char *tenant, GError **error);

/* Calls `func` for every tenant, even after a failure, and returns the first failure. */
static gboolean for_each_tenant(SchedulerContext *context, TenantFunc func, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdPage page;
    if (!etcd_read(context->etcd,
                   &(EtcdRange){ .from = KEYS_DATA_KEYS, .to = etcd_prefix_end(arena, KEYS_DATA_KEYS) }, 1,
                   arena, &page, error))
        return FALSE;
    for (size_t i = 0; i < page.count; i++) {
        g_autoptr(GError) cause = NULL;
        if (!func(context, page.pairs[i].key + strlen(KEYS_DATA_KEYS), &cause) && !*error)
            g_propagate_error(error, g_steal_pointer(&cause));
    }
    return !*error;
}

static gboolean commit_head(const SchedulerContext *context, const char *tenant, const Tail *tail, Txn *txn,
                            GError **error)
{
    g_autofree char *key = g_strconcat(KEYS_AUDIT_HEADS, tenant, NULL);
    tail->head->version = FORMAT_VERSION;
    tail->head->tenant = (char *)tenant;
    txn_require(txn, key, tail->head_revision);
    txn_put(txn, key, tail->head, 0);
    return txn_commit(txn, context->etcd, error) != 0;
}

/* Deletes from etcd the batches that earlier sweeps have archived. It reports how far those reach, and
 * whether more remain. */
static gboolean trim(const SchedulerContext *context, const char *tenant, int64_t *archived, gboolean *more,
                     GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(Txn) txn = txn_new();
        Tail tail;
        if (!tail_read(context, tenant, 0, &tail, arena, error))
            return FALSE;
        *archived = tail.head->archived;
        *more = tail.page.count > 0;
        for (size_t i = 0; i < tail.page.count && tail.page.pairs[i].revision <= *archived; i++) {
            txn_delete(txn, tail.page.pairs[i].key, NULL);
            tail.head->trimmed = tail.page.pairs[i].revision;
        }
        if (!txn_has_writes(txn))
            return TRUE;
        if (!commit_head(context, tenant, &tail, txn, error))
            return FALSE;
    }
}

static void widen(Span *span, int64_t time_us)
{
    span->oldest_us = MIN(span->oldest_us, MAX(time_us, 0));
    span->newest_us = MAX(span->newest_us, time_us);
}

static gboolean is_full(const Draft *draft)
{
    return draft->bytes >= SEGMENT_BYTES || draft->segment.n_batches >= SEGMENT_BATCHES;
}

static gboolean gather(const SchedulerContext *context, const char *tenant, Draft *draft, Arena *arena,
                       GError **error)
{
    do {
        if (!tail_read(context, tenant, draft->span.last, &draft->tail, arena, error))
            return FALSE;
        for (size_t i = 0; i < draft->tail.page.count && !is_full(draft); i++) {
            Stored__AuditBatch *batch = tail_batch(&draft->tail.page.pairs[i], arena, error);
            if (!batch)
                return FALSE;
            message_append(arena, &draft->segment, batches, batch);
            draft->bytes += draft->tail.page.pairs[i].value.len;
            draft->span.first = MIN(draft->span.first, batch->revision);
            draft->span.last = batch->revision;
            for (size_t k = 0; k < batch->n_events; k++)
                widen(&draft->span, batch->events[k]->time_us);
            for (size_t k = 0; k < batch->n_usage; k++)
                widen(&draft->span, batch->usage[k]->time_us);
        }
    } while (draft->tail.page.more && !is_full(draft));
    return TRUE;
}

static gboolean is_due(const SchedulerContext *context, const Draft *draft)
{
    return draft->segment.n_batches &&
           (is_full(draft) || draft->bytes >= context->config->seal_size_bytes ||
            g_get_real_time() - draft->span.oldest_us >= (int64_t)context->config->seal_age_ms * 1000);
}

/* While the store is unreachable, senders are held back so that etcd does not fill. */
static gboolean store_draft(SchedulerContext *context, const char *tenant, Draft *draft, Arena *arena,
                            GError **error)
{
    const char *full = arena_printf(arena, KEYS_AUDIT_FULL "%s", tenant);
    const Vault *vault = vaults_get(context->vaults, tenant, error);
    g_autoptr(GBytes) content = message_encode(&draft->segment);
    g_autoptr(Txn) txn = txn_new();
    if (vault && object_put(vault, SEGMENT_KIND, span_name(tenant, draft->span, arena),
                            binary_from_bytes(content), error)) {
        draft->tail.head->archived = MAX(draft->tail.head->archived, draft->span.last);
        txn_delete(txn, full, NULL);
        return commit_head(context, tenant, &draft->tail, txn, error);
    }
    g_autoptr(GError) ignored = NULL;
    draft->tail.head->version = FORMAT_VERSION;
    txn_put(txn, full, draft->tail.head, 0);
    if (is_full(draft))
        txn_commit(txn, context->etcd, &ignored);
    return FALSE;
}

static gboolean archive_tenant(SchedulerContext *context, const char *tenant, GError **error)
{
    int64_t archived = 0;
    gboolean more = FALSE;
    if (!trim(context, tenant, &archived, &more, error))
        return FALSE;
    while (more) {
        g_autoptr(Arena) arena = arena_new();
        Draft draft = { .segment = STORED__AUDIT_SEGMENT__INIT,
                        .span = { .first = INT64_MAX, .last = archived, .oldest_us = INT64_MAX } };
        draft.segment.version = FORMAT_VERSION;
        if (!gather(context, tenant, &draft, arena, error) ||
            (is_due(context, &draft) && !store_draft(context, tenant, &draft, arena, error)))
            return FALSE;
        archived = draft.span.last;
        more = is_full(&draft);
    }
    return TRUE;
}

gboolean audit_log_archive(SchedulerContext *context, GError **error)
{
    return for_each_tenant(context, archive_tenant, error);
}

static gboolean expire(SchedulerContext *context, const char *tenant, GError **error)
{
    int64_t keep_from_us = g_get_real_time() - (int64_t)context->config->audit_retention_ms * 1000;
    g_auto(GStrv) names = segments_list(context, tenant, error);
    Span span;
    for (char **name = names; name && *name; name++)
        if (span_parse(*name, &span) && span.newest_us < keep_from_us &&
            !store_delete(context->store, *name, error))
            return FALSE;
    return names != NULL;
}

gboolean audit_log_expire(SchedulerContext *context, GError **error)
{
    return for_each_tenant(context, expire, error);
}
