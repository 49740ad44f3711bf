/* The connection between a node agent and its bridge. Calls that take an error yield. */
#pragma once
#include "common/base/message.h"
#include "torpor/bridge/v1/bridge.pb-c.h"

/* In a node's state folder. */
#define BRIDGE_SOCKET "bridge.sock"
#define BRIDGE_AUTHORITY "bridge-ca"

#define BODY(name) WIRE__PACKET__BODY_##name
#define PACKET(name, field, value)                                                                           \
    (&(Wire__Packet){ PROTOBUF_C_MESSAGE_INIT(&wire__packet__descriptor), .body_case = BODY(name),           \
                      .field = (value) })
#define EMPTY_BODY (&(Cluster__Empty)CLUSTER__EMPTY__INIT)

/* What comes with a new guest. */
enum {
    GUEST_FD_LISTENER,
    GUEST_FD_DNS,
    GUEST_FD_STEERING,
    GUEST_FD_COUNT
};

typedef struct {
    int list[GUEST_FD_COUNT];
    size_t count;
} Descriptors;

void descriptors_clear(Descriptors *fds);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Descriptors, descriptors_clear)

typedef struct {
    const Wire__Packet *request;
    Descriptors fds; /* Closed afterwards, unless the handler sets their count to zero. */
    Wire__Packet answer;
    Arena *arena;
} Errand;

/* Each runs in a coroutine of its own. They start in the order of the requests. */
typedef gboolean (*ErrandFunc)(void *context, Errand *errand, GError **error);

/* Counted. */
typedef struct Channel Channel;

/* Takes the socket, and serves it. */
Channel *channel_new(int socket, ErrandFunc func, void *context);
Channel *channel_acquire(Channel *channel);
void channel_release(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_release)

/* `fds` may be NULL. ERR_UNAVAILABLE if `channel` is NULL or closed, or no answer comes in time. */
Wire__Packet *channel_ask(Channel *channel, Wire__Packet *request, const Descriptors *fds, int64_t timeout_ms,
                          Arena *arena, GError **error);
void channel_close(Channel *channel);
/* Yields until either side has closed it. */
void channel_await_end(Channel *channel);
