#include "common/base/text.h"
#include "common/outbox/outbox.h"
#include "common/store/layout.h"
#include "scheduler/audit/audit_internal.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/runners/receipts.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define PAGE_BATCHES 64
#define GATHER_TIMEOUT_MS 2500
#define GATHERED_AT_ONCE 256

/* Each batch has a transaction, and so a revision, to itself. A sender repeats only its last batch, perhaps
 * long after that batch was archived, so one receipt for each sender is enough. */
gboolean audit_log_append(SchedulerContext *context, const Stored__AuditBatch *batch, GError **error)
{
    int64_t lease = name_check("tenant", batch->tenant, error) && name_check("batch", batch->id, error)
                        ? receipts_lease(context, FALSE, error)
                        : 0;
    if (!lease)
        return FALSE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Txn) txn = txn_new();
    g_autoptr(GError) cause = NULL;
    const char *key = key_named(arena, KEYS_AUDIT_TAIL, batch->tenant, batch->id);
    const char *receipt_key = key_named(arena, KEYS_AUDIT_RECEIPTS, batch->tenant, batch->id);
    const char *sender = arena_printf(arena, "%.*s", (int)strcspn(batch->id, "-"), batch->id);
    Stored__Receipt receipt = STORED__RECEIPT__INIT;
    receipt.version = FORMAT_VERSION;
    receipt.tenant = batch->tenant;
    txn_require(txn, key, 0);
    txn_require(txn, receipt_key, 0);
    txn_require(txn, arena_printf(arena, KEYS_AUDIT_FULL "%s", batch->tenant), 0);
    txn_put(txn, key, batch, 0);
    txn_delete(txn, key_named(arena, KEYS_AUDIT_RECEIPTS, batch->tenant, sender), receipt_key);
    txn_put(txn, receipt_key, &receipt, lease);
    if (txn_commit(txn, context->etcd, &cause) || !error_is(cause, ERR_ABORTED))
        return !cause || fail_with(error, cause);
    return etcd_get(context->etcd, receipt_key, &stored__receipt__descriptor, arena, error) ||
           (!*error &&
            fail(error, ERR_EXHAUSTED, "the store takes no audit segments, and etcd has its limit of them"));
}

typedef struct {
    SchedulerContext *context;
    GPtrArray *nodes;
} Gathering;

static gboolean flush_node(void *arg, size_t index, GError **error)
{
    const Gathering *gathering = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL; /* A node that does not answer sends its events later. */
    fleet_call(gathering->context->fleet, gathering->nodes->pdata[index], "FlushAudit",
               &(Cluster__Empty)CLUSTER__EMPTY__INIT, GATHER_TIMEOUT_MS, arena, &ignored);
    return TRUE;
}

void audit_log_gather(SchedulerContext *context)
{
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    for (guint i = 0; i < node_infos->len; i++)
        if (g_array_index(node_infos, NodeInfo, i).state == NODE_READY)
            g_ptr_array_add(nodes, g_strdup(g_array_index(node_infos, NodeInfo, i).record->name));
    g_autoptr(GError) ignored = NULL;
    parallel_for(nodes->len, GATHERED_AT_ONCE, flush_node, &(Gathering){ .context = context, .nodes = nodes },
                 &ignored);
    outbox_flush(context->outbox, deadline_in(GATHER_TIMEOUT_MS));
}

char *span_name(const char *tenant, Span span, Arena *arena)
{
    g_autofree char *folder = layout_audit(tenant);
    return arena_printf(arena, "%s%020" PRId64 "-%" PRId64 "-%" PRId64 "-%" PRId64, folder, span.first,
                        span.last, span.oldest_us, span.newest_us);
}

gboolean span_parse(const char *name, Span *span)
{
    g_auto(GStrv) parts = g_strsplit(strrchr(name, '/') + 1, "-", -1);
    int64_t *numbers[] = { &span->first, &span->last, &span->oldest_us, &span->newest_us };
    gboolean ok = g_strv_length(parts) == G_N_ELEMENTS(numbers);
    for (size_t i = 0; ok && i < G_N_ELEMENTS(numbers); i++)
        ok = g_ascii_string_to_signed(parts[i], 10, 0, INT64_MAX, numbers[i], NULL);
    return ok;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

GStrv segments_list(const SchedulerContext *context, const char *tenant, GError **error)
{
    g_autofree char *folder = layout_audit(tenant);
    g_autoptr(GArray) items = store_list(context->store, folder, error);
    if (!items)
        return NULL;
    GStrv names = g_new0(char *, items->len + 1);
    for (guint i = 0; i < items->len; i++)
        names[i] = g_steal_pointer(&g_array_index(items, StoreItem, i).key);
    qsort(names, items->len, sizeof *names, by_name);
    return names;
}

gboolean tail_read(const SchedulerContext *context, const char *tenant, int64_t after, Tail *tail,
                   Arena *arena, GError **error)
{
    const char *folder = key_named(arena, KEYS_AUDIT_TAIL, tenant, "");
    EtcdRange ranges[] = { { arena_printf(arena, KEYS_AUDIT_HEADS "%s", tenant) },
                           { folder, etcd_prefix_end(arena, folder), PAGE_BATCHES,
                             .changed_from = after + 1 } };
    EtcdPage pages[2];
    if (!etcd_read(context->etcd, ranges, 2, arena, pages, error))
        return FALSE;
    *tail = (Tail){ .head = pages[0].count
                                ? etcd_decode(pages[0].pairs, &stored__audit_head__descriptor, arena, error)
                                : message_new(arena, &stored__audit_head__descriptor),
                    .head_revision = pages[0].count ? pages[0].pairs->revision : 0,
                    .page = pages[1] };
    return tail->head != NULL;
}

Stored__AuditBatch *tail_batch(const EtcdPair *pair, Arena *arena, GError **error)
{
    Stored__AuditBatch *batch = etcd_decode(pair, &stored__audit_batch__descriptor, arena, error);
    if (batch)
        batch->revision = pair->revision;
    return batch;
}
