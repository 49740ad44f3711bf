/* The audit event of each call. Handlers add what they know; a call is recorded even if its handler adds
 * nothing. */
#include "common/base/text.h"
#include "common/outbox/outbox.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/operations.h"

#define LIMIT_TEXT_BYTES 256
#define LIMIT_DETAIL_BYTES 2048
/* Anyone can send calls without a valid token. One such call is audited in this time, with the count of those
 * that were not. */
#define UNAUTHENTICATED_GAP_MS 100

typedef struct {
    Api__AuditEvent event;
    CallContext call_context;
} Note;

static Note *note_of(RpcCall *call)
{
    if (!*rpc_note(call))
        *rpc_note(call) = arena_copy(
            rpc_arena(call),
            &(Note){ .event = API__AUDIT_EVENT__INIT, .call_context = { .caller = CLUSTER__CALLER__INIT } },
            sizeof(Note));
    return *rpc_note(call);
}

CallContext *api_call_context(RpcCall *call)
{
    return &note_of(call)->call_context;
}

static char *cut(RpcCall *call, const char *text, size_t limit_bytes)
{
    return arena_take(rpc_arena(call), text_cut(text, limit_bytes));
}

void api_note_target(RpcCall *call, const char *target, const char *owner)
{
    Api__AuditEvent *event = &note_of(call)->event;
    event->target = cut(call, target, LIMIT_TEXT_BYTES);
    event->owner = cut(call, owner, LIMIT_TEXT_BYTES);
}

void api_note_name(RpcCall *call, const char *runner_name)
{
    Api__AuditEvent *event = &note_of(call)->event;
    event->runner = event->target = cut(call, runner_name, LIMIT_TEXT_BYTES);
}

void api_note_runner(RpcCall *call, const Stored__Runner *runner)
{
    Api__AuditEvent *event = &note_of(call)->event;
    event->runner_id = arena_strdup(rpc_arena(call), runner->id);
    event->owner = arena_strdup(rpc_arena(call), runner->owner);
}

void api_note_words(RpcCall *call, const char *label, char *const *words, size_t count)
{
    Api__AuditEvent *event = &note_of(call)->event;
    g_autoptr(GString) detail = g_string_new(event->detail);
    if (count && label)
        g_string_append_printf(detail, "%s%s", detail->len ? "; " : "", label);
    for (size_t i = 0; i < count && detail->len < LIMIT_DETAIL_BYTES; i++)
        g_string_append_printf(detail, "%s%s", detail->len ? " " : "", words[i]);
    event->detail = cut(call, detail->str, LIMIT_DETAIL_BYTES);
}

void api_note_number(RpcCall *call, const char *label, uint64_t number)
{
    api_note_words(call, label, (char *[]){ arena_printf(rpc_arena(call), "%" PRIu64, number) }, 1);
}

static void record(RpcCall *call, const SchedulerContext *context, const GError *error)
{
    Note *note = note_of(call);
    Api__AuditEvent *event = &note->event;
    if (note->call_context.skips_audit)
        return;
    note->call_context.skips_audit = TRUE;
    event->time_us = g_get_real_time();
    event->kind = API__AUDIT_KIND__AUDIT_KIND_API;
    event->denied = error_is(error, ERR_UNAUTHENTICATED) || error_is(error, ERR_DENIED);
    event->status = error ? error_code(error) : 0;
    event->reason = error ? cut(call, error->message, LIMIT_TEXT_BYTES) : "";
    event->method = cut(call, rpc_method(call), LIMIT_TEXT_BYTES);
    const Cluster__Caller *caller = &note->call_context.caller;
    event->address = *caller->region ? caller->address : (char *)rpc_peer_address(call);
    event->caller = caller->token ? caller->token->id : "";
    outbox_add_event(context->outbox, caller->token ? caller->token->tenant : ADMIN_TENANT, event);
}

void api_note_begun(RpcCall *call, const SchedulerContext *context)
{
    record(call, context, NULL);
}

void api_finished(RpcCall *call, const SchedulerContext *context, const Operation *operation,
                  const GError *error)
{
    static int64_t next_audit_at;
    static uint64_t unauthenticated;
    if (api_token(call) || (rpc_caller(call) && !error)) {
        if (operation && (!(operation->traits & NOT_AUDITED) || error_is(error, ERR_DENIED)))
            record(call, context, error);
    } else if (!api_call_context(call)->skips_audit && ++unauthenticated && deadline_passed(next_audit_at)) {
        note_of(call)->event.count = unauthenticated;
        record(call, context, error);
        unauthenticated = 0;
        next_audit_at = deadline_in(UNAUTHENTICATED_GAP_MS);
    }
}
