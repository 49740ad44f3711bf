#include "bridge/wire/channel.h"

#include <event2/event.h>
#include <sys/socket.h>

#include "common/base/file.h"
#include "common/loop/sync.h"

/* This is larger than a full batch of audit events, and fits in a socket's default buffer. */
#define LIMIT_PACKET_BYTES ((size_t)192 * 1024)

struct Channel {
    int socket;
    ChannelHandler func;
    void *context;
    uint64_t last_id;
    GHashTable *pending_requests; /* The requests that await an answer, by id. */
    Lock sending;
    gboolean ended;
    Cond on_end;
};

typedef struct {
    uint64_t id;
    Coro *waiter;
    Arena *arena;
    Wire__Packet *answer;
} PendingRequest;

typedef struct {
    Channel *channel;
    ChannelRequest incoming;
} Job;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int) * (SANDBOX_FD_COUNT))];
} DescriptorMessage;

void descriptors_clear(Descriptors *fds)
{
    while (fds->count)
        fd_clear(&fds->list[--fds->count]);
}

static void channel_clear(void *arg)
{
    Channel *channel = arg;
    fd_clear(&channel->socket);
    g_hash_table_unref(channel->pending_requests);
}

Channel *channel_acquire(Channel *channel)
{
    return g_rc_box_acquire(channel);
}

void channel_release(Channel *channel)
{
    g_rc_box_release_full(channel, channel_clear);
}

static gboolean send_packet(Channel *channel, const Wire__Packet *packet, const Descriptors *fds,
                            int64_t deadline)
{
    g_autoptr(GBytes) bytes = message_encode(packet);
    Binary encoded = binary_from_bytes(bytes);
    struct msghdr message = { .msg_iov = &(struct iovec){ encoded.data, encoded.len }, .msg_iovlen = 1 };
    DescriptorMessage control = { 0 };
    if (fds && fds->count) {
        control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int) * fds->count),
                                           .cmsg_level = SOL_SOCKET,
                                           .cmsg_type = SCM_RIGHTS };
        memcpy(CMSG_DATA(&control.header), fds->list, sizeof(int) * fds->count);
        message.msg_control = &control;
        message.msg_controllen = control.header.cmsg_len;
    }
    g_autoptr(Held) held = lock_take(&channel->sending);
    while (sendmsg(channel->socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        if (errno != EAGAIN || !coro_wait_fd(channel->socket, EV_WRITE, deadline))
            return FALSE;
    return TRUE;
}

static void run_handler(void *arg)
{
    g_autofree Job *job = arg;
    g_autoptr(Channel) channel = job->channel;
    g_autoptr(Arena) arena = job->incoming.arena;
    g_autoptr(GError) error = NULL;
    Wire__Packet *answer = &job->incoming.answer;
    if (!channel->func(channel->context, &job->incoming, &error)) {
        answer->body_case = WIRE__PACKET__BODY__NOT_SET;
        answer->error_code = error_code(error);
        answer->error = error->message;
    }
    descriptors_clear(&job->incoming.fds);
    answer->id = job->incoming.request->id;
    answer->is_answer = TRUE;
    send_packet(channel, answer, NULL, FOREVER);
}

static void take_answer(const Channel *channel, const Wire__Packet *answer)
{
    PendingRequest *pending = g_hash_table_lookup(channel->pending_requests, &answer->id);
    if (pending) {
        pending->answer = message_clone(pending->arena, answer);
        coro_wake(pending->waiter);
    }
}

static gboolean receive_packet(Channel *channel)
{
    static uint8_t data[LIMIT_PACKET_BYTES];
    DescriptorMessage control;
    struct msghdr message = { .msg_iov = &(struct iovec){ data, sizeof data },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = CMSG_LEN(sizeof(int) * (SANDBOX_FD_COUNT)) };
    ssize_t size = recvmsg(channel->socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && errno == EAGAIN && coro_wait_fd(channel->socket, EV_READ, FOREVER);
    g_auto(Descriptors) fds = { 0 };
    if (CMSG_FIRSTHDR(&message)) {
        fds.count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds.list, CMSG_DATA(&control.header), sizeof(int) * fds.count);
    }
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    const Wire__Packet *packet = message_decode(arena, &wire__packet__descriptor, data, size, &ignored);
    explicit_bzero(data, size);
    if (packet && packet->is_answer) {
        take_answer(channel, packet);
    } else if (packet) {
        Job job = { .channel = channel_acquire(channel),
                    .incoming = { .request = packet,
                                  .fds = fds,
                                  .answer = WIRE__PACKET__INIT,
                                  .arena = g_steal_pointer(&arena) } };
        fds.count = 0;
        coro_spawn(run_handler, g_memdup2(&job, sizeof job));
    }
    return packet != NULL;
}

static void wake_waiter(void *id, void *pending, void *unused)
{
    coro_wake(((PendingRequest *)pending)->waiter);
}

static void keep_receiving(void *arg)
{
    g_autoptr(Channel) channel = arg;
    while (receive_packet(channel))
        ;
    channel_close(channel);
    channel->ended = TRUE;
    g_hash_table_foreach(channel->pending_requests, wake_waiter, NULL);
    cond_broadcast(&channel->on_end);
}

Channel *channel_new(int socket, ChannelHandler func, void *context)
{
    Channel *channel = g_rc_box_new(Channel);
    *channel = (Channel){ .socket = socket,
                          .func = func,
                          .context = context,
                          .pending_requests = g_hash_table_new(g_int64_hash, g_int64_equal) };
    coro_spawn(keep_receiving, channel_acquire(channel));
    return channel;
}

Wire__Packet *channel_ask(Channel *channel, Wire__Packet *request, const Descriptors *fds, int64_t timeout_ms,
                          Arena *arena, GError **error)
{
    g_autoptr(Channel) held = channel ? channel_acquire(channel) : NULL;
    PendingRequest pending = { .waiter = coro_self(), .arena = arena };
    int64_t deadline = deadline_in(timeout_ms);
    if (held) {
        request->id = pending.id = ++held->last_id;
        g_hash_table_insert(held->pending_requests, &pending.id, &pending);
        gboolean sent = send_packet(held, request, fds, deadline);
        while (sent && !pending.answer && !held->ended && !coro_cancelled() && !deadline_passed(deadline))
            coro_park(deadline);
        g_hash_table_remove(held->pending_requests, &pending.id);
    }
    if (!pending.answer)
        error_set(error, ERR_UNAVAILABLE, "the node agent and the bridge cannot reach each other");
    else if (pending.answer->error_code)
        error_set(error, pending.answer->error_code, "%s", pending.answer->error);
    else
        return pending.answer;
    return NULL;
}

void channel_close(Channel *channel)
{
    shutdown(channel->socket, SHUT_RDWR);
}

void channel_await_end(Channel *channel)
{
    while (!channel->ended)
        cond_wait_through(&channel->on_end);
}
