/* The RPCs for commands in a sandbox. They are checked here, and relayed to the runner's node. */
#include "common/base/text.h"
#include "scheduler/core/spec.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/relay.h"

#define ID_BYTES 5
#define LAST_SIGNAL 64

static gboolean accept_start(RpcCall *call, Api__ExecStart *start, GError **error)
{
    if (!spec_check_start(start, error))
        return FALSE;
    if (!*start->id)
        start->id = arena_take(rpc_arena(call), random_hex(ID_BYTES));
    api_note_words(call, NULL, start->command, start->n_command);
    api_note_words(call, "as", &start->user, *start->user != '\0');
    return TRUE;
}

API_HANDLER(api_exec)
{
    Api__ExecRequest *first = api_call_context(call)->request;
    RelayOptions options = { .name = NULL,
                             .first = first,
                             .response_type = &api__exec_response__descriptor,
                             .has_more_requests = TRUE,
                             .is_long_lived = TRUE };
    if (first->message_case == API__EXEC_REQUEST__MESSAGE_START) {
        options.name = first->start->name;
        return accept_start(call, first->start, error) && relay_call(call, context, &options, error);
    }
    if (first->message_case != API__EXEC_REQUEST__MESSAGE_ATTACH)
        return fail(error, ERR_INVALID, "the first message must be `start` or `attach`");
    options.name = first->attach->name;
    options.never_wakes = TRUE;
    api_note_words(call, "attach", &first->attach->id, 1);
    return name_check("command", first->attach->id, error) && relay_call(call, context, &options, error);
}

API_HANDLER(api_list_commands)
{
    const Api__ListCommandsRequest *request = rpc_request(call);
    gboolean is_asleep = FALSE;
    RelayOptions options = { .name = request->name,
                             .first = request,
                             .response_type = &api__list_commands_response__descriptor,
                             .never_wakes = TRUE,
                             .is_asleep = &is_asleep };
    if (relay_call(call, context, &options, error) || !is_asleep)
        return !*error;
    g_clear_error(error);
    return rpc_reply(call, &(Api__ListCommandsResponse)API__LIST_COMMANDS_RESPONSE__INIT);
}

API_HANDLER(api_kill_command)
{
    const Api__KillCommandRequest *request = rpc_request(call);
    if (request->signal > LAST_SIGNAL)
        return fail(error, ERR_INVALID, "there is no signal %u", request->signal);
    api_note_words(call, "command", &request->id, 1);
    api_note_number(call, "signal", request->signal);
    RelayOptions options = { .name = request->name,
                             .first = request,
                             .response_type = &api__kill_command_response__descriptor,
                             .never_wakes = TRUE };
    return name_check("command", request->id, error) && relay_call(call, context, &options, error);
}
