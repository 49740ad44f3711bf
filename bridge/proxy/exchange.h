/* One HTTP request and its response, streamed between two connections. */
#pragma once
#include "bridge/inspect/http_message.h"
#include "bridge/proxy/relay.h"
#include "bridge/proxy/route.h"

#define SOURCE_BUFFER_BYTES ((size_t)32 * 1024)

/* A connection, and the HTTP message that is being read from it. */
typedef struct {
    Endpoint peer;
    HttpMessage message;
    uint8_t *buffer; /* Holds SOURCE_BUFFER_BYTES. */
} Source;

/* Yields until the head of the next message has been read. */
gboolean source_read_head(Source *source, int64_t deadline, GError **error);

typedef struct Exchange Exchange;

struct Exchange {
    BridgeSandbox *sandbox;
    Source *client, *server;
    Route *route;
    /* Called when the response's status is known, before the client gets it. */
    void (*answered)(void *context, unsigned status, const char *remark);
    void *context;

    gboolean has_answered; /* The client has been sent part of a response. */
    gboolean is_reusable;  /* Both connections can carry another request. */
};

/* Sends a request whose head has been read, and passes the response back. Yields until the response has
 * ended, or after an upgrade until the connection has. ERR_INVALID means that the client is at fault. */
gboolean exchange_run(Exchange *exchange, GError **error);
