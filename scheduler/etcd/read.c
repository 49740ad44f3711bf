#include "common/loop/sync.h"
#include "scheduler/etcd/members.h"

#define SCAN_PAGE_KEYS 256

typedef struct {
    const EtcdRange *ranges;
    size_t count;
    Arena *arena;
    EtcdPage *pages;
    GError *error;
    Cond ended;
} Read;

static void add_ranges(Etcd__TxnRequest *request, const Read *read, Arena *arena)
{
    for (const EtcdRange *range = read->ranges; range < read->ranges + read->count; range++) {
        Etcd__Operation *operation = message_new(arena, &etcd__operation__descriptor);
        Etcd__Range *wire = operation->range = message_new(arena, &etcd__range__descriptor);
        wire->key = (char *)range->from;
        wire->range_end = range->to ? (char *)range->to : "";
        wire->limit = (int64_t)range->limit;
        wire->revision = range->revision;
        wire->min_mod_revision = range->changed_from;
        wire->sort_key =
            range->changed_from ? ETCD__RANGE__SORT_KEY__BY_MOD_REVISION : ETCD__RANGE__SORT_KEY__BY_KEY;
        if (range->changed_from)
            wire->order = ETCD__RANGE__ORDER__ASCENDING;
        else if (range->descending)
            wire->order = ETCD__RANGE__ORDER__DESCENDING;
        message_append(arena, request, operations, operation);
    }
}

/* A full etcd refuses transactions, so this reads the ranges one by one, all at the revision of the first. */
static const Etcd__TxnResponse *send_singly(Etcd *etcd, const Etcd__TxnRequest *request, Arena *arena,
                                            GError **error)
{
    Etcd__TxnResponse *response = message_new(arena, &etcd__txn_response__descriptor);
    for (size_t i = 0; i < request->n_operations; i++) {
        Etcd__Range range = *request->operations[i]->range;
        gboolean is_pinned_here = !range.revision && response->header;
        if (is_pinned_here)
            range.revision = response->header->revision;
        Etcd__Outcome *outcome = message_new(arena, &etcd__outcome__descriptor);
        outcome->page = members_call(etcd->members, METHOD_RANGE, &range, NULL, arena, error);
        /* etcd has compacted that revision since the first read. */
        if (is_pinned_here && error_is(*error, ERR_PRECONDITION))
            error_recode(error, ERR_UNAVAILABLE);
        if (!outcome->page)
            return NULL;
        if (!response->header)
            response->header = outcome->page->header;
        message_append(arena, response, outcomes, outcome);
    }
    return response;
}

static const Etcd__TxnResponse *send_ranges(Etcd *etcd, const Etcd__TxnRequest *request, Arena *arena,
                                            GError **error)
{
    g_autoptr(GError) cause = NULL;
    const Etcd__TxnResponse *response = members_call(etcd->members, METHOD_TXN, request, NULL, arena, &cause);
    if (error_has_reason(cause, REASON_ETCD_FULL)) {
        g_clear_error(&cause);
        response = send_singly(etcd, request, arena, &cause);
    }
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    gboolean is_whole = response && response->header && response->n_outcomes == request->n_operations;
    for (size_t i = 0; is_whole && i < response->n_outcomes; i++)
        is_whole = response->outcomes[i]->page != NULL;
    if (response && !is_whole)
        error_set(error, ERR_UNAVAILABLE, "etcd has left a read unanswered");
    return is_whole ? response : NULL;
}

/* The page points to the keys and values of `found`. */
static EtcdPage page_of(const Etcd__Page *found, int64_t revision, Arena *arena)
{
    EtcdPage page = { .pairs = arena_array(arena, EtcdPair, found->n_pairs),
                      .count = found->n_pairs,
                      .more = found->more,
                      .total = found->count,
                      .revision = revision };
    for (size_t i = 0; i < page.count; i++)
        page.pairs[i] = pair_of(found->pairs[i]);
    return page;
}

/* Reads that begin in the same iteration of the loop share a request. No read waits for an earlier request,
 * which may have gone to a member that hangs. */
static void send_waiting(void *arg)
{
    Etcd *etcd = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GPtrArray) group = g_ptr_array_new();
    Etcd__TxnRequest request = ETCD__TXN_REQUEST__INIT;
    for (const Read *read; (read = g_queue_peek_head(&etcd->reading)) &&
                           (!group->len || request.n_operations + read->count <= ETCD_LIMIT_OPERATIONS);) {
        add_ranges(&request, read, arena);
        g_ptr_array_add(group, g_queue_pop_head(&etcd->reading));
    }
    if (etcd->reading.length)
        coro_spawn(send_waiting, etcd);

    g_autoptr(GError) error = NULL;
    const Etcd__TxnResponse *response = send_ranges(etcd, &request, arena, &error);
    for (size_t i = 0, next = 0; i < group->len; i++) {
        Read *read = group->pdata[i];
        for (size_t k = 0; response && k < read->count; k++)
            read->pages[k] = page_of(message_clone(read->arena, response->outcomes[next++]->page),
                                     response->header->revision, read->arena);
        read->error = response ? NULL : g_error_copy(error);
        cond_broadcast(&read->ended);
    }
}

/* A range may be too large, and a revision may be compacted. Such reads go alone, so that they cannot fail
 * the reads of other callers. */
static gboolean may_share(const Read *read)
{
    for (size_t i = 0; i < read->count; i++)
        if (read->ranges[i].to || read->ranges[i].revision)
            return FALSE;
    return TRUE;
}

gboolean etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                   GError **error)
{
    Read read = { .ranges = ranges, .count = count, .arena = arena, .pages = pages };
    if (may_share(&read)) {
        if (!etcd->reading.length)
            coro_spawn(send_waiting, etcd);
        g_queue_push_tail(&etcd->reading, &read);
        cond_wait_through(&read.ended);
        g_autoptr(GError) cause = read.error;
        return !cause || fail_with(error, cause);
    }
    Etcd__TxnRequest request = ETCD__TXN_REQUEST__INIT;
    add_ranges(&request, &read, arena);
    const Etcd__TxnResponse *response = send_ranges(etcd, &request, arena, error);
    for (size_t i = 0; response && i < count; i++)
        pages[i] = page_of(response->outcomes[i]->page, response->header->revision, arena);
    return response != NULL;
}

gboolean etcd_scan(Etcd *etcd, const char *prefix, int64_t *revision, EtcdPairFunc func, void *arg,
                   GError **error)
{
    for (g_autofree char *from = g_strdup(prefix); coro_check(error);) {
        g_autoptr(Arena) arena = arena_new();
        EtcdRange range = { .from = from,
                            .to = etcd_prefix_end(arena, prefix),
                            .limit = SCAN_PAGE_KEYS,
                            .revision = revision ? *revision : 0 };
        EtcdPage page;
        if (!etcd_read(etcd, &range, 1, arena, &page, error))
            return FALSE;
        if (revision && !*revision)
            *revision = page.revision;
        for (size_t i = 0; i < page.count; i++)
            if (!func(arg, &page.pairs[i], error))
                return FALSE;
        if (!page.more || !page.count)
            return TRUE;
        g_free(from);
        from = g_strdup(etcd_key_after(arena, page.pairs[page.count - 1].key));
    }
    return FALSE;
}

void *etcd_decode(const EtcdPair *pair, const MessageType *type, Arena *arena, GError **error)
{
    void *record = record_decode(arena, type, pair->value.data, pair->value.len, error);
    if (!record)
        g_prefix_error(error, "read %s from etcd: ", pair->key);
    return record;
}

void *etcd_get_with_revision(Etcd *etcd, const char *key, const MessageType *type, int64_t *revision,
                             Arena *arena, GError **error)
{
    EtcdPage page;
    *revision = 0;
    if (!etcd_read(etcd, &(EtcdRange){ .from = key }, 1, arena, &page, error) || !page.count)
        return NULL;
    *revision = page.pairs->revision;
    return etcd_decode(page.pairs, type, arena, error);
}

void *etcd_get(Etcd *etcd, const char *key, const MessageType *type, Arena *arena, GError **error)
{
    return etcd_get_with_revision(etcd, key, type, &(int64_t){ 0 }, arena, error);
}
