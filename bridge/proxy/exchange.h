/* One HTTP request and its response, streamed between two connections. */
#pragma once
#include "bridge/inspect/http.h"
#include "bridge/proxy/relay.h"
#include "bridge/proxy/route.h"

#define SOURCE_BUFFER_BYTES ((size_t)32 * 1024)

/* A connection, and the message that is coming from it. */
typedef struct {
    Peer peer;
    HttpMessage message;
    uint8_t *buffer; /* Of SOURCE_BUFFER_BYTES. */
} Source;

/* Yields until the message has left the stage of its head. */
gboolean source_read_head(Source *source, int64_t deadline, GError **error);

typedef struct Exchange Exchange;

struct Exchange {
    Guest *guest;
    Source *client, *server;
    Route *route;
    /* Called when the status is known, before the client has it. */
    void (*answered)(void *context, unsigned status, const char *remark);
    void *context;

    gboolean has_answered; /* The client has been sent part of a response. */
    gboolean is_reusable;  /* Both connections can carry another. */
};

/* Yields. The client's head has been read. It returns when the response has ended, or after an upgrade the
 * connection. ERR_INVALID is the client's fault. */
gboolean exchange_run(Exchange *exchange, GError **error);
