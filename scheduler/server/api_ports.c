#include "scheduler/server/api.h"
#include "scheduler/server/relay.h"

API_HANDLER(api_forward)
{
    const Api__ForwardRequest *first = api_pass(call)->request;
    if (!first->port || first->port > UINT16_MAX)
        return fail(error, ERR_INVALID, "the first message must name a port from 1 to 65535");
    api_note_number(call, "port", first->port);
    return relay_call(call, region,
                      &(Passage){ first->name, first, &api__forward_response__descriptor, TRUE, TRUE },
                      error);
}
