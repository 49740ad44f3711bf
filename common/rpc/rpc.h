/* gRPC calls of all four kinds, for coroutines. Everything here that takes an error yields.
 *
 * One coroutine may send on a call while another receives. A send returns when the transport has taken the
 * message, so a slow reader holds its writer back. */
#pragma once
#include "common/base/message.h"
#include "common/loop/coro.h"

/* The most calls that one server has open. Each has a stack, and the kernel's default limit on mappings
 * allows about 32,000 stacks. */
#define RPC_LIMIT_CALLS 12000
/* The largest message. */
#define RPC_LIMIT_BYTES ((size_t)4 << 20)

typedef ProtobufCServiceDescriptor RpcService;
typedef struct RpcCall RpcCall;
typedef struct RpcChannel RpcChannel;
typedef struct RpcServer RpcServer;

/* PEM text. */
typedef struct {
    const char *ca, *cert, *key;
} RpcTls;

/* Reads the files whose paths are not empty. */
gboolean rpc_tls_load(RpcTls *tls, Arena *arena, const char *ca_file, const char *cert_file,
                      const char *key_file, GError **error);

/* ERR_CANCELLED if the call is over. A client learns why from rpc_receive(). */
gboolean rpc_send(RpcCall *call, const void *message, GError **error);
/* NULL with no error at the orderly end of the stream. A receive that was cancelled loses no message. */
void *rpc_receive(RpcCall *call, Arena *arena, GError **error);

/* ---- Clients */

typedef struct {
    const RpcService *service;
    /* After ERR_UNAVAILABLE or an unanswered timeout, later calls go to the next endpoint. A timeout also
     * fails the calls that are open on the old endpoint. */
    char *const *endpoints;
    size_t endpoint_count;
    const RpcTls *tls;       /* NULL for plain text. */
    const char *server_name; /* What the server's certificate must name; NULL for the endpoint's host. */
    const char *token;       /* May be NULL. */
    /* If this is set, calls of this method move to another endpoint only after one of them has failed. */
    const char *steady_method;
} RpcChannelOptions;

RpcChannel *rpc_channel_new(const RpcChannelOptions *options);
/* Open calls go on. */
void rpc_channel_free(RpcChannel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RpcChannel, rpc_channel_free)
/* Later calls connect afresh, and do not wait out gRPC's back-off. A name lookup that is under way goes on.
 */
void rpc_channel_reconnect(RpcChannel *channel);
/* Later calls connect afresh, with these certificates. Open calls go on. */
void rpc_channel_set_tls(RpcChannel *channel, const RpcTls *tls);
/* Ends the channel's open calls with ERR_UNAVAILABLE. */
void rpc_channel_abort(RpcChannel *channel, const char *why);

/* Makes a unary call. A timeout of zero means no timeout. */
void *rpc_call(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms, Arena *arena,
               GError **error);
/* A streaming call. `request` is its only request, or NULL if they come from rpc_send(). */
RpcCall *rpc_open(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms);
/* Like rpc_open(), but sends another token than the channel's. */
RpcCall *rpc_open_as(RpcChannel *channel, const char *token, const char *method, const void *request,
                     int64_t timeout_ms);
void rpc_close_send(RpcCall *call);
/* Cancels the call if it has not ended. */
void rpc_call_free(RpcCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RpcCall, rpc_call_free)

/* ---- Servers */

/* Runs in a coroutine of its own, which is cancelled with the call. Its result is the call's status. */
typedef gboolean (*RpcHandler)(RpcCall *call, void *context, GError **error);

typedef struct {
    const char *method;
    RpcHandler handler;
    /* If set, the handler receives the requests itself. Otherwise it calls rpc_request(). */
    gboolean streamed_requests;
} RpcRoute;

typedef struct {
    const char *address; /* HOST:PORT. */
    const RpcTls *tls;
    gboolean mutual; /* Clients need a certificate from tls->ca. */
    const RpcService *service;
    const RpcRoute *routes; /* A route with no method ends the array. */
    void *context;
    /* Runs before every call, including health checks and reflection. It returns the caller's name, or fails
     * to refuse the call. */
    char *(*authenticate)(RpcCall *call, void *context, GError **error);
    gboolean (*is_healthy)(void *context);
    /* If set, it runs after every call, with its error or NULL. It must not yield. */
    void (*finished)(RpcCall *call, void *context, const GError *error);
    /* An optional second service on the same port. */
    const RpcService *second_service;
    const RpcRoute *second_routes;
} RpcServerOptions;

/* Serves the service, with health and reflection, for the life of the process. An error has
 * REASON_CANNOT_LISTEN. */
RpcServer *rpc_serve(const RpcServerOptions *options, GError **error);
int rpc_server_port(const RpcServer *server);
/* The certificates apply to connections that the server accepts from now on. */
void rpc_server_set_tls(RpcServer *server, const RpcTls *tls);

/* These last as long as the call. */
Arena *rpc_arena(RpcCall *call);
void *rpc_request(RpcCall *call);
const char *rpc_caller(RpcCall *call);
/* The bearer token, and the common name of the client's certificate. Empty if there is none. */
const char *rpc_token(RpcCall *call);
const char *rpc_peer_name(RpcCall *call);
/* In PEM. */
const char *rpc_peer_certificate(RpcCall *call);
const char *rpc_peer_address(RpcCall *call);
/* The method's name without its service. The client chose it, so it may be any text. */
const char *rpc_method(RpcCall *call);
/* A slot, at first NULL, in which the handler can leave something for the `finished` hook. */
void **rpc_note(RpcCall *call);

/* Sets the last response, which goes out with the status. Returns TRUE. */
gboolean rpc_reply(RpcCall *call, const void *message);
