/* Private to this module: a call, and the batches of gRPC operations on it. */
#pragma once
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#include "common/loop/sync.h"
#include "common/rpc/rpc.h"

/* This trailer distinguishes a handler's error from one that the transport has produced. */
#define ANSWERED_TRAILER "torpor-answered"
/* The trailer with an error's reason, if it has one. */
#define REASON_TRAILER "torpor-reason"

/* A batch is the tag of gRPC's completion queue. It is part of its call, and holds a reference to the call
 * while it is pending. So a coroutine can stop waiting for a batch at any time. */
typedef struct Batch {
    RpcCall *call;
    void (*completed)(RpcCall *call); /* May be NULL. */
    gboolean pending, ok;
    Cond done;
} Batch;

struct RpcCall {
    grpc_call *core;
    Arena *arena;
    const MessageType *sent_type, *received_type;
    Batch opening, sending, receiving, ending, closing;
    gboolean receive_started, headers_sent;
    grpc_byte_buffer *outgoing, *last_outgoing, *incoming;
    grpc_metadata_array headers, trailers;

    /* Only a client's call has these. */
    RpcChannel *channel;
    gboolean (*await_status)(RpcCall *call, GError **error); /* Called when the responses have ended. */
    GList link;                                              /* Among its channel's open calls. */
    size_t endpoint, *choice; /* `choice` points to the channel's current endpoint for this method. */
    gboolean status_asked;
    grpc_status_code status;
    grpc_slice status_text;

    /* Only a server's call has these. */
    RpcServer *server;
    grpc_call_details details;
    Coro *handler;
    int cancelled;
    void *request, *note;
    const char *caller;
};

/* Starts gRPC on first use. */
grpc_completion_queue *call_queue(void);
grpc_channel_args *call_channel_args(Arena *arena, const char *server_name);

RpcCall *call_new(void);
void call_release(RpcCall *call);
/* Returns the batch as a tag, for a function of gRPC that will complete it. */
void *batch_begin(RpcCall *call, Batch *batch);
void batch_start(RpcCall *call, Batch *batch, const grpc_op *ops, size_t count);
/* FALSE if this coroutine is cancelled first. */
gboolean batch_wait(Batch *batch, GError **error);

grpc_op call_send_op(const RpcCall *call, const void *message, grpc_byte_buffer **buffer);
grpc_op call_receive_op(RpcCall *call);
/* Decodes `incoming`, and clears it. */
void *call_take_message(RpcCall *call, Arena *arena, GError **error);
const char *call_text(RpcCall *call, grpc_slice slice);
const char *call_metadata(RpcCall *call, const grpc_metadata_array *metadata, const char *key);
