#include "scheduler/audit/audit_log.h"

#define LIMIT_SUMS 1000000

typedef struct {
    const Api__GetUsageRequest *request;
    Arena *arena;
    GTree *sums;
} Summing;

static int compare(const void *first, const void *second)
{
    const Api__Usage *a = first, *b = second;
    return ((a->time_us > b->time_us) - (a->time_us < b->time_us))
        ?: strcmp(a->runner, b->runner)
        ?: strcmp(a->runner_id, b->runner_id)
        ?: strcmp(a->owner, b->owner);
}

static Api__Usage *sum_for(const Summing *summing, const Api__Usage *usage)
{
    int64_t interval_us = (int64_t)summing->request->interval_ms * 1000;
    Api__Usage key = API__USAGE__INIT;
    key.time_us = interval_us ? usage->time_us - usage->time_us % interval_us : 0;
    key.owner = usage->owner;
    if (!summing->request->by_owner) {
        key.runner = usage->runner;
        key.runner_id = usage->runner_id;
    }
    Api__Usage *sum = g_tree_lookup(summing->sums, &key);
    if (!sum) {
        sum = message_clone(summing->arena, &key);
        g_tree_insert(summing->sums, sum, sum);
    }
    return sum;
}

static gboolean add_batch(void *arg, const Stored__AuditBatch *batch, GError **error)
{
    const Summing *summing = arg;
    for (size_t i = 0; i < batch->n_usage; i++) {
        const Api__Usage *usage = batch->usage[i];
        if (!filter_matches(summing->request->filter, usage->time_us, usage->runner, usage->runner_id,
                            usage->owner))
            continue;
        Api__Usage *sum = sum_for(summing, usage);
        sum->requests += usage->requests;
        sum->sent_bytes += usage->sent_bytes;
        sum->received_bytes += usage->received_bytes;
        sum->input_tokens += usage->input_tokens;
        sum->output_tokens += usage->output_tokens;
        sum->estimated_tokens += usage->estimated_tokens;
        sum->cpu_us += usage->cpu_us;
    }
    return g_tree_nnodes(summing->sums) <= LIMIT_SUMS ||
           fail(error, ERR_EXHAUSTED, "there are more sums than the limit of %d; narrow the filter",
                LIMIT_SUMS);
}

GPtrArray *audit_log_sum_usage(SchedulerContext *context, const char *tenant,
                               const Api__GetUsageRequest *request, Arena *arena, GError **error)
{
    if (request->interval_ms > INT64_MAX / 1000) {
        error_set(error, ERR_INVALID, "the interval is too long");
        return NULL;
    }
    g_autoptr(GTree) sums = g_tree_new(compare);
    if (!audit_log_read(context, tenant, request->filter, &(int64_t){ 0 }, add_batch,
                        &(Summing){ .request = request, .arena = arena, .sums = sums }, error))
        return NULL;
    GPtrArray *list = g_ptr_array_new();
    for (GTreeNode *node = g_tree_node_first(sums); node; node = g_tree_node_next(node))
        g_ptr_array_add(list, g_tree_node_value(node));
    return list;
}
