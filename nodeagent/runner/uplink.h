/* Calls to the schedulers that wait out an outage. */
#pragma once
#include "common/loop/coro.h"
#include "common/rpc/rpc.h"

/* Yields. A unary call of the Uplink, repeated until a scheduler gives a final answer or this is cancelled.
 */
void *uplink_call(RpcChannel *uplink, const char *method, const void *request, Arena *arena, GError **error);
/* Yields between the attempts of such a call. *delay_ms starts at zero. FALSE if cancelled. */
gboolean uplink_back_off(int64_t *delay_ms);
