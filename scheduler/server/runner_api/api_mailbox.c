/* The RPCs for a runner's inputs, its log and its printed output. */
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/requests/output.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/server/calls/api.h"

/* After a change of the inbox, which may have given the runner work. Takes the view, which is NULL after an
 * error. `runner_id` is in the response. */
static gboolean reply_for_inbox(RpcCall *call, RunnerHandle *handle, RunnerView *taken, const void *response,
                                char **runner_id)
{
    g_autoptr(RunnerView) view = taken;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    reconcile_if_due(handle, view);
    *runner_id = view->runner->id;
    return rpc_reply(call, response);
}

API_HANDLER(api_send)
{
    const Api__SendRequest *request = rpc_request(call);
    Api__SendResponse response = API__SEND_RESPONSE__INIT;
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && reply_for_inbox(call, handle, inbox_send(handle, request, &response, error), &response,
                                     &response.runner_id);
}

API_HANDLER(api_cancel)
{
    const Api__CancelRequest *request = rpc_request(call);
    Api__CancelResponse response = API__CANCEL_RESPONSE__INIT;
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && reply_for_inbox(call, handle, inbox_cancel(handle, request->input, &response, error),
                                     &response, &response.runner_id);
}

/* Zero on failure. */
static unsigned kinds_of(const Api__ReadLogRequest *request, GError **error)
{
    unsigned kinds = request->n_kinds ? 0 : ~0U;
    for (size_t i = 0; i < request->n_kinds; i++) {
        if (request->kinds[i] < KIND(CHECKPOINT) || request->kinds[i] > KIND(SYSTEM))
            return fail(error, ERR_INVALID, "there is no event kind %d", request->kinds[i]);
        kinds |= KIND_BIT(request->kinds[i]);
    }
    return kinds;
}

static gboolean send_up_to(RpcCall *call, LogReader *reader, uint64_t last_seq,
                           Api__ReadLogResponse *response, GError **error)
{
    while (response->next_seq <= last_seq) {
        Events found;
        if (!coro_check(error) || !log_read(reader, &response->next_seq, last_seq, &found, error))
            return FALSE;
        response->events = found.events;
        response->n_events = found.n_events;
        if (found.n_events && !rpc_send(call, response, error))
            return FALSE;
    }
    return TRUE;
}

API_HANDLER(api_read_log)
{
    const Api__ReadLogRequest *request = rpc_request(call);
    unsigned kinds = kinds_of(request, error);
    g_autoptr(RunnerHandle) handle = kinds ? api_open_runner(call, context, request->name, error) : NULL;
    g_autoptr(RunnerView) view = handle ? runner_read(handle, error) : NULL;
    if (!view)
        return FALSE;
    if (*request->runner_id && !g_str_equal(request->runner_id, view->runner->id))
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" has been deleted", request->name);

    api_note_runner(call, view->runner);
    api_note_begun(call, context);
    Api__ReadLogResponse response = API__READ_LOG_RESPONSE__INIT;
    response.runner_id = arena_strdup(rpc_arena(call), view->runner->id);
    response.next_seq = MAX(request->from_seq, 1);
    g_autoptr(LogReader) reader = log_reader_new(handle, response.runner_id, kinds);
    if ((request->tail &&
         !log_find_tail(reader, request->tail, &response.next_seq, view->mailbox->last_seq, error)) ||
        !rpc_send(call, &response, error))
        return FALSE;
    while (send_up_to(call, reader, view->mailbox->last_seq, &response, error)) {
        if (!request->follow)
            return TRUE;
        if (!runner_await_change(handle, &view, FOREVER, error))
            break;
    }
    return FALSE;
}

API_HANDLER(api_read_output)
{
    const Api__ReadOutputRequest *request = rpc_request(call);
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view = handle ? output_gather(handle, output, error) : NULL;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    Api__ReadOutputResponse response = API__READ_OUTPUT_RESPONSE__INIT;
    response.data = (Binary){ output->len, output->data };
    return rpc_reply(call, &response);
}
