/* The RPC that forwards a connection to a port in a sandbox. */
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/relay.h"

API_HANDLER(api_forward)
{
    const Api__ForwardRequest *first = api_call_context(call)->request;
    if (!first->port || first->port > UINT16_MAX)
        return fail(error, ERR_INVALID, "the first message must name a port from 1 to 65535");
    api_note_number(call, "port", first->port);
    return relay_call(call, context,
                      &(RelayOptions){ .name = first->name,
                                       .first = first,
                                       .response_type = &api__forward_response__descriptor,
                                       .has_more_requests = TRUE,
                                       .is_long_lived = TRUE },
                      error);
}
