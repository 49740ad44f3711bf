/* The connection between a node agent and its bridge. Either side can send requests. Every call that takes
 * a GError yields. */
#pragma once
#include "common/base/message.h"
#include "torpor/bridge/v1/bridge.pb-c.h"

/* These names are relative to the node's state folder. */
#define BRIDGE_SOCKET "bridge.sock"
#define BRIDGE_AUTHORITY "bridge-ca"

#define BODY(name) WIRE__PACKET__BODY_##name
#define PACKET(name, field, value)                                                                           \
    (&(Wire__Packet){ PROTOBUF_C_MESSAGE_INIT(&wire__packet__descriptor), .body_case = BODY(name),           \
                      .field = (value) })
#define EMPTY_BODY (&(Cluster__Empty)CLUSTER__EMPTY__INIT)

/* The descriptors that come with a new sandbox. */
enum {
    SANDBOX_FD_LISTENER,
    SANDBOX_FD_DNS,
    SANDBOX_FD_STEERING,
    SANDBOX_FD_COUNT
};

typedef struct {
    int list[SANDBOX_FD_COUNT];
    size_t count;
} Descriptors;

void descriptors_clear(Descriptors *fds);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Descriptors, descriptors_clear)

typedef struct {
    const Wire__Packet *request;
    /* They are closed after the handler returns, unless it takes them by setting the count to zero. */
    Descriptors fds;
    Wire__Packet answer;
    Arena *arena;
} ChannelRequest;

/* Handles one request from the other side, in a coroutine of its own. Handlers start in the order of the
 * requests. */
typedef gboolean (*ChannelHandler)(void *context, ChannelRequest *incoming, GError **error);

/* Reference counted. */
typedef struct Channel Channel;

/* Takes ownership of the socket, and starts to serve the requests that arrive on it. */
Channel *channel_new(int socket, ChannelHandler func, void *context);
Channel *channel_acquire(Channel *channel);
void channel_release(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_release)

/* Sends a request and returns the answer. `fds` may be NULL. Fails with ERR_UNAVAILABLE if `channel` is
 * NULL or closed, or if no answer comes in time. */
Wire__Packet *channel_ask(Channel *channel, Wire__Packet *request, const Descriptors *fds, int64_t timeout_ms,
                          Arena *arena, GError **error);
void channel_close(Channel *channel);
/* Yields until either side has closed the channel. */
void channel_await_end(Channel *channel);
