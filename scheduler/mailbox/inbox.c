#include "common/base/json.h"
#include "scheduler/core/spec.h"
#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/runners/receipts.h"
#include "scheduler/state/tenants/space.h"

#define LIMIT_PENDING_INPUTS 1000
#define LIMIT_PENDING_BYTES (64 * MIB)

static char *input_key(Arena *arena, const Stored__Runner *runner, uint64_t number)
{
    return key_numbered(arena, key_folder(arena, KEYS_INPUTS, runner), number);
}

static const Stored__Input *load_input(SchedulerContext *context, const RunnerView *view, uint64_t number,
                                       Arena *arena, GError **error)
{
    if (view->front && view->front->number == number)
        return view->front;
    const Stored__Input *input = etcd_get(context->etcd, input_key(arena, view->runner, number),
                                          &stored__input__descriptor, arena, error);
    if (!input && !*error)
        error_set(error, ERR_ABORTED, "input %" PRIu64 " has ended", number);
    return input;
}

gboolean inbox_read_front(SchedulerContext *context, const RunnerView *view, Cluster__InboxFront *front,
                          Arena *arena, GError **error)
{
    front->input = view->mailbox->ended_input + 1;
    front->cancelled = view->mailbox->front_cancelled;
    const Stored__Input *input = load_input(context, view, front->input, arena, error);
    g_auto(Fetcher) fetcher = { .context = context, .runner = view->runner };
    return input && payload_fetch(&fetcher, input->payload, arena, &front->data, error);
}

static const Stored__Input *pending_input(RunnerChange *change, uint64_t number, GError **error)
{
    if (change->front && change->front->number == number)
        return change->front;
    const Stored__Input *input = load_input(change->context, change->before, number, change->arena, error);
    if (number == change->mailbox.ended_input + 1)
        change->front = input;
    return input;
}

static void log_input(RunnerChange *change, const Stored__Input *input)
{
    log_append(change, KIND(INPUT), input->number,
               arena_copy(change->arena, input->payload, sizeof *input->payload));
}

gboolean inbox_log_front(RunnerChange *change, GError **error)
{
    if (change->mailbox.front_logged)
        return TRUE;
    const Stored__Input *input = pending_input(change, change->mailbox.ended_input + 1, error);
    if (input)
        log_input(change, input);
    change->mailbox.front_logged = TRUE;
    return input != NULL;
}

gboolean inbox_has_ended(const Stored__Mailbox *mailbox, uint64_t number)
{
    for (size_t i = 0; i < mailbox->n_dropped_inputs; i++)
        if (mailbox->dropped_inputs[i] == number)
            return TRUE;
    return number <= mailbox->ended_input;
}

static void mark_ended(Stored__Mailbox *mailbox, uint64_t number, Arena *arena)
{
    uint64_t *dropped = arena_array(arena, uint64_t, mailbox->n_dropped_inputs + 1);
    size_t count = 0;
    if (number == mailbox->ended_input + 1) {
        for (mailbox->ended_input++; inbox_has_ended(mailbox, mailbox->ended_input + 1);)
            mailbox->ended_input++;
        mailbox->front_logged = mailbox->front_cancelled = FALSE;
        mailbox->front_crashes = 0;
    } else {
        dropped[count++] = number;
    }
    for (size_t i = 0; i < mailbox->n_dropped_inputs; i++)
        if (mailbox->dropped_inputs[i] > mailbox->ended_input)
            dropped[count++] = mailbox->dropped_inputs[i];
    mailbox->dropped_inputs = dropped;
    mailbox->n_dropped_inputs = count;
}

gboolean inbox_end(RunnerChange *change, uint64_t number, const char *status, GError **error)
{
    return inbox_end_with(change, number, json_pack("{ss}", "status", status), error);
}

gboolean inbox_end_with(RunnerChange *change, uint64_t number, json_t *taken, GError **error)
{
    g_autoptr(json_t) outcome = taken;
    Stored__Mailbox *mailbox = &change->mailbox;
    const Stored__Input *input = pending_input(change, number, error);
    if (!input)
        return FALSE;
    if (number != mailbox->ended_input + 1 || !mailbox->front_logged)
        log_input(change, input);
    log_append_json(change, KIND(DONE), number, json_incref(outcome));
    txn_delete(change->txn, input_key(change->arena, &change->runner, number), NULL);
    if (number == mailbox->archived_front && *input->payload->blob)
        write_objects_note_spent(change->objects, input->payload->blob);
    mailbox->pending_bytes -= payload_size(input->payload);
    mark_ended(mailbox, number, change->arena);
    return TRUE;
}

static gboolean add_input(RunnerChange *change, Binary data, GError **error)
{
    Stored__Mailbox *mailbox = &change->mailbox;
    Stored__Input *input = message_new(change->arena, &stored__input__descriptor);
    input->version = FORMAT_VERSION;
    input->tenant = change->runner.tenant;
    input->number = ++mailbox->last_input;
    input->time_us = g_get_real_time();
    input->payload = payload_new(change->arena, data);
    if (!payloads_spill(change, &input->payload, 1, error))
        return FALSE;
    txn_put(change->txn, input_key(change->arena, &change->runner, input->number), input, 0);
    mailbox->pending_bytes += data.len;
    if (mailbox_pending(mailbox) == 1)
        change->front = input;
    return TRUE;
}

gboolean inbox_check_open(const Stored__Runner *runner, GError **error)
{
    return runner->spec->n_command ||
           fail(error, ERR_PRECONDITION,
                "runner \"%s\" has no process to take inputs: its template, %s, has no command", runner->name,
                runner->spec->name);
}

/* Cancelled inputs count until the front has passed them, which bounds the list of those. */
static gboolean is_full(const Stored__Mailbox *mailbox, Binary data)
{
    return mailbox->last_input - mailbox->ended_input >= LIMIT_PENDING_INPUTS ||
           mailbox->pending_bytes + data.len > LIMIT_PENDING_BYTES;
}

gboolean inbox_append(RunnerChange *change, Binary data, GError **error)
{
    if (!inbox_check_open(&change->runner, error))
        return FALSE;
    if (is_full(&change->mailbox, data))
        return fail(error, ERR_EXHAUSTED,
                    "the inbox of \"%s\" is full (the limit is %d inputs or 64 MiB); wait for the runner, or "
                    "cancel inputs",
                    change->runner.name, LIMIT_PENDING_INPUTS);
    if (!space_check(change->context, change->runner.tenant, SPACE_FOR_WORK, error))
        return FALSE;
    /* For a live runner the input itself is the reason to wake again, should it stop. */
    return (lifecycle_is_live(&change->runner) ||
            lifecycle_apply(&change->runner, &(Trigger){ .kind = TRIGGER_WAKE }, error)) &&
           add_input(change, data, error);
}

typedef struct {
    Claim claim;
    Api__SendResponse *response;
} Sending;

/* Most keys are new, so a receipt is read only once the transaction has found one, or if a repeated call
 * would be refused or would store a blob before that. */
static gboolean needs_receipt_first(const RunnerChange *change, Binary data)
{
    return change->after_conflict || is_full(&change->mailbox, data) ||
           payloads_need_blob(change, data.len, 1) ||
           !space_has_room(change->context, change->runner.tenant, SPACE_FOR_WORK);
}

static gboolean send_input(RunnerChange *change, void *arg, GError **error)
{
    const Sending *sending = arg;
    const Claim *claim = &sending->claim;
    Api__SendResponse *response = sending->response;
    const Stored__Receipt *receipt = NULL;
    if (needs_receipt_first(change, claim->data) && !receipt_find(change, claim, &receipt, error))
        return FALSE;
    response->duplicate = receipt != NULL;
    response->input = receipt ? receipt->number : change->mailbox.last_input + 1;
    response->from_seq = receipt ? receipt->from_seq : change->mailbox.last_seq + 1;
    return receipt || (inbox_append(change, claim->data, error) &&
                       receipt_add(change, claim, response->input, response->from_seq, error));
}

RunnerView *inbox_send(RunnerHandle *handle, const Api__SendRequest *request, Api__SendResponse *response,
                       GError **error)
{
    Sending sending = { .claim = { .what = "input",
                                   .key = request->idempotency_key,
                                   .data = request->data,
                                   .is_brief = request->key_is_brief },
                        .response = response };
    return spec_check_payload(request->data, error) && spec_check_key(request->idempotency_key, error)
               ? runner_change(handle, send_input, &sending, error)
               : NULL;
}

typedef struct {
    uint64_t input;
    Api__CancelResponse *response;
} Cancelling;

static gboolean cancel_input(RunnerChange *change, void *arg, GError **error)
{
    const Cancelling *cancelling = arg;
    Stored__Mailbox *mailbox = &change->mailbox;
    uint64_t front = mailbox->ended_input + 1, number = cancelling->input ? cancelling->input : front;
    if (!cancelling->input && !mailbox_pending(mailbox))
        return fail(error, ERR_PRECONDITION, "runner \"%s\" has no input to cancel", change->runner.name);
    if (number > mailbox->last_input)
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" has no input %" PRIu64, change->runner.name, number);
    if (inbox_has_ended(mailbox, number))
        return fail(error, ERR_PRECONDITION, "input %" PRIu64 " has ended already", number);

    cancelling->response->input = number;
    cancelling->response->from_seq = mailbox->last_seq + 1;
    /* Only the node knows whether a process is handling the first input. */
    if (number == front && lifecycle_is_live(&change->runner)) {
        mailbox->front_cancelled = TRUE;
        return TRUE;
    }
    return inbox_end(change, number, "cancelled", error) && log_flush(change, error);
}

RunnerView *inbox_cancel(RunnerHandle *handle, uint64_t input, Api__CancelResponse *response, GError **error)
{
    return runner_change(handle, cancel_input, &(Cancelling){ .input = input, .response = response }, error);
}
