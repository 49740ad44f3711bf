#include "common/rpc/call.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/support/log.h>
#include <malloc.h>

#include "proto/limits.h"

static void complete_batch(void *arg)
{
    Batch *batch = arg;
    batch->pending = FALSE;
    cond_broadcast(&batch->done);
    if (batch->completed)
        batch->completed(batch->call);
    call_release(batch->call);
}

static void *poll_queue(void *queue)
{
    for (;;) {
        grpc_event event = grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        ((Batch *)event.tag)->ok = event.success;
        loop_post(complete_batch, event.tag);
    }
    return NULL;
}

static void discard_log(gpr_log_func_args *entry)
{
}

grpc_completion_queue *call_queue(void)
{
    static grpc_completion_queue *queue;
    if (!queue) {
        /* Everything that matters in gRPC's own log also reaches us as a status. */
        if (!g_getenv("GRPC_VERBOSITY"))
            gpr_set_log_function(discard_log);
        /* By default, malloc returns each message of a fast stream to the kernel, and then faults the pages
         * in again. */
        mallopt(M_MMAP_THRESHOLD, 4 * MIB);
        mallopt(M_TRIM_THRESHOLD, 32 * MIB);
        loop_base();
        grpc_init();
        queue = grpc_completion_queue_create_for_next(NULL);
        g_thread_unref(g_thread_new("grpc", poll_queue, queue));
    }
    return queue;
}

grpc_channel_args *call_channel_args(Arena *arena, const char *server_name)
{
    const struct {
        char *key;
        int value;
    } numbers[] = {
        { GRPC_ARG_ALLOW_REUSEPORT, 0 }, /* Otherwise two servers could share a port unnoticed. */
        { GRPC_ARG_ENABLE_HTTP_PROXY, 0 },
        { GRPC_ARG_ENABLE_RETRIES, 0 },
        { GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1 },
        { GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1 },
        { GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, (int)RPC_LIMIT_BYTES },
        /* The window is fixed. If it grew with the connection, each stalled stream would hold tens of MiB. */
        { GRPC_ARG_HTTP2_BDP_PROBE, 0 },
        { GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, MIB },
        { GRPC_ARG_HTTP2_MAX_FRAME_SIZE, MIB },
        { GRPC_ARG_KEEPALIVE_TIME_MS, 10000 },
        { GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10000 },
        { GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1 },
        { GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0 },
        { GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000 },
        { GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100 },
        { GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000 },
        /* Despite its name, this is the time allowed for connecting. */
        { GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000 },
    };
    grpc_channel_args *args = arena_alloc(arena, sizeof *args);
    args->args = arena_array(arena, grpc_arg, G_N_ELEMENTS(numbers) + 1);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        args->args[args->num_args++] =
            (grpc_arg){ GRPC_ARG_INTEGER, numbers[i].key, .value.integer = numbers[i].value };
    if (server_name)
        args->args[args->num_args++] = (grpc_arg){ GRPC_ARG_STRING, GRPC_SSL_TARGET_NAME_OVERRIDE_ARG,
                                                   .value.string = (char *)server_name };
    return args;
}

RpcCall *call_new(void)
{
    RpcCall *call = g_rc_box_new0(RpcCall);
    call->arena = arena_new();
    call->status_text = grpc_empty_slice();
    grpc_call_details_init(&call->details);
    return call;
}

static void call_clear(void *arg)
{
    RpcCall *call = arg;
    grpc_byte_buffer_destroy(call->outgoing);
    grpc_byte_buffer_destroy(call->last_outgoing);
    grpc_byte_buffer_destroy(call->incoming);
    grpc_metadata_array_destroy(&call->headers);
    grpc_metadata_array_destroy(&call->trailers);
    grpc_call_details_destroy(&call->details);
    grpc_slice_unref(call->status_text);
    g_clear_pointer(&call->core, grpc_call_unref);
    g_clear_pointer(&call->channel, rpc_channel_free);
    arena_free(call->arena);
}

void call_release(RpcCall *call)
{
    g_rc_box_release_full(call, call_clear);
}

void *batch_begin(RpcCall *call, Batch *batch)
{
    g_assert(!batch->pending);
    batch->call = g_rc_box_acquire(call);
    batch->pending = TRUE;
    return batch;
}

void batch_start(RpcCall *call, Batch *batch, const grpc_op *ops, size_t count)
{
    grpc_call_error result = grpc_call_start_batch(call->core, ops, count, batch_begin(call, batch), NULL);
    if (result != GRPC_CALL_OK)
        g_error("misuse of a gRPC call: %s", grpc_call_error_to_string(result));
}

gboolean batch_wait(Batch *batch, GError **error)
{
    while (batch->pending)
        if (!cond_wait(&batch->done, FOREVER))
            return fail(error, ERR_CANCELLED, "cancelled");
    return TRUE;
}

grpc_op call_send_op(const RpcCall *call, const void *message, grpc_byte_buffer **buffer)
{
    g_assert(((const ProtobufCMessage *)message)->descriptor == call->sent_type);
    grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
    grpc_byte_buffer_destroy(*buffer);
    *buffer = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return (grpc_op){ GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = *buffer };
}

grpc_op call_receive_op(RpcCall *call)
{
    return (grpc_op){ GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->incoming };
}

void *call_take_message(RpcCall *call, Arena *arena, GError **error)
{
    grpc_byte_buffer_reader reader;
    grpc_byte_buffer_reader_init(&reader, call->incoming);
    grpc_slice slice = grpc_byte_buffer_reader_readall(&reader);
    grpc_byte_buffer_reader_destroy(&reader);
    g_clear_pointer(&call->incoming, grpc_byte_buffer_destroy);
    void *message = message_decode(arena, call->received_type, GRPC_SLICE_START_PTR(slice),
                                   GRPC_SLICE_LENGTH(slice), error);
    grpc_slice_unref(slice);
    return message;
}

const char *call_text(RpcCall *call, grpc_slice slice)
{
    return arena_printf(call->arena, "%.*s", (int)GRPC_SLICE_LENGTH(slice),
                        (char *)GRPC_SLICE_START_PTR(slice));
}

const char *call_metadata(RpcCall *call, const grpc_metadata_array *metadata, const char *key)
{
    for (size_t i = 0; i < metadata->count; i++)
        if (grpc_slice_str_cmp(metadata->metadata[i].key, key) == 0)
            return call_text(call, metadata->metadata[i].value);
    return NULL;
}

gboolean rpc_send(RpcCall *call, const void *message, GError **error)
{
    if (!batch_wait(&call->sending, error))
        return FALSE;
    grpc_op ops[] = { call_send_op(call, message, &call->outgoing), { GRPC_OP_SEND_INITIAL_METADATA } };
    batch_start(call, &call->sending, ops, call->headers_sent ? 1 : 2);
    call->headers_sent = TRUE;
    return batch_wait(&call->sending, error) &&
           (call->sending.ok || fail(error, ERR_CANCELLED, "the call has ended"));
}

void *rpc_receive(RpcCall *call, Arena *arena, GError **error)
{
    if (!call->receive_started) {
        grpc_op op = call_receive_op(call);
        batch_start(call, &call->receiving, &op, 1);
        call->receive_started = TRUE;
    }
    if (!batch_wait(&call->receiving, error))
        return NULL;
    if (call->incoming) {
        call->receive_started = FALSE;
        return call_take_message(call, arena, error);
    }
    if (call->await_status)
        call->await_status(call, error);
    else if (!call->receiving.ok || grpc_call_failed_before_recv_message(call->core))
        /* gRPC ends a cancelled stream just as it ends a complete one. */
        error_set(error, ERR_CANCELLED, "the call was cancelled");
    return NULL;
}
