/* The RPCs that read the audit log and usage. */
#include "scheduler/audit/audit_log.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/router.h"

#define FOLLOW_POLL_MS 250
#define SUMS_PER_RESPONSE 1000

static gboolean is_wanted(const Api__ReadAuditRequest *request, const Api__AuditEvent *event)
{
    gboolean has_kind = !request->n_kinds;
    for (size_t i = 0; i < request->n_kinds; i++)
        has_kind |= request->kinds[i] == event->kind;
    return has_kind && (event->denied || !request->only_denied) &&
           filter_matches(request->filter, event->time_us, event->runner, event->runner_id, event->owner);
}

static gboolean send_batch(void *call, const Stored__AuditBatch *batch, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Api__ReadAuditResponse response = API__READ_AUDIT_RESPONSE__INIT;
    response.cursor = batch->revision;
    for (size_t i = 0; i < batch->n_events; i++)
        if (is_wanted(rpc_request(call), batch->events[i]))
            message_append(arena, &response, events, batch->events[i]);
    return !response.n_events || rpc_send(call, &response, error);
}

static gboolean begin_reading(RpcCall *call, SchedulerContext *context, Api__AuditFilter **filter,
                              GError **error)
{
    *filter = *filter ? *filter : message_new(rpc_arena(call), &api__audit_filter__descriptor);
    if (!router_read_filter(context, &(*filter)->runner, rpc_arena(call), error))
        return FALSE;
    api_note_target(call, (*filter)->runner, "");
    if (!rights_resolve_owner(api_token(call), &(*filter)->owner, error))
        return FALSE;
    audit_log_gather(context);
    api_note_begun(call, context);
    return TRUE;
}

API_HANDLER(api_read_audit)
{
    Api__ReadAuditRequest *request = rpc_request(call);
    int64_t cursor = request->cursor;
    if (cursor < 0 || cursor == INT64_MAX || request->n_kinds > api__audit_kind__descriptor.n_values)
        return fail(error, ERR_INVALID,
                    "the cursor is not one that a response had, or a kind is given twice");
    if (!begin_reading(call, context, &request->filter, error))
        return FALSE;
    while (audit_log_read(context, rpc_caller(call), request->filter, &cursor, send_batch, call, error)) {
        if (!request->follow)
            return TRUE;
        if (!coro_sleep(FOLLOW_POLL_MS))
            return coro_check(error);
    }
    return FALSE;
}

API_HANDLER(api_get_usage)
{
    Api__GetUsageRequest *request = rpc_request(call);
    if (!begin_reading(call, context, &request->filter, error))
        return FALSE;
    g_autoptr(GPtrArray) sums =
        audit_log_sum_usage(context, rpc_caller(call), request, rpc_arena(call), error);
    Api__GetUsageResponse response = API__GET_USAGE_RESPONSE__INIT;
    for (size_t sent = 0; sums && sent < sums->len; sent += response.n_sums) {
        response.sums = (Api__Usage **)sums->pdata + sent;
        response.n_sums = MIN(sums->len - sent, SUMS_PER_RESPONSE);
        if (!rpc_send(call, &response, error))
            return FALSE;
    }
    return sums != NULL;
}
