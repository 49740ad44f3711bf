#include "nodeagent/runner/uplink.h"

#define CALL_TIMEOUT_MS 30000

gboolean uplink_back_off(int64_t *delay_ms)
{
    *delay_ms = MAX(*delay_ms, 20);
    return coro_back_off(delay_ms, 1000);
}

void *uplink_call(RpcChannel *uplink, const char *method, const void *request, Arena *arena, GError **error)
{
    for (int64_t delay_ms = 0;; uplink_back_off(&delay_ms)) {
        void *response =
            coro_check(error) ? rpc_call(uplink, method, request, CALL_TIMEOUT_MS, arena, error) : NULL;
        /* A full etcd or store is as good as an outage: the runner waits, and loses nothing. */
        if (!error_is_transient(*error) && !error_is(*error, ERR_EXHAUSTED))
            return response;
        g_clear_error(error);
    }
}
