#include "bridge/wire/channel.h"

#include <event2/event.h>
#include <sys/socket.h>

#include "common/base/file.h"
#include "common/loop/sync.h"

/* This is larger than a full batch of audit events, and fits in a socket's default buffer. */
#define LIMIT_PACKET_BYTES ((size_t)192 * 1024)

struct Channel {
    int socket;
    ErrandFunc func;
    void *context;
    uint64_t last_id;
    GHashTable *questions; /* The requests that await an answer, by id. */
    Lock sending;
    gboolean ended;
    Cond on_end;
};

typedef struct {
    uint64_t id;
    Coro *asker;
    Arena *arena;
    Wire__Packet *answer;
} Question;

typedef struct {
    Channel *channel;
    Errand errand;
} Job;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int) * (GUEST_FD_COUNT))];
} Rights;

void descriptors_clear(Descriptors *fds)
{
    while (fds->count)
        fd_clear(&fds->list[--fds->count]);
}

static void channel_clear(void *arg)
{
    Channel *channel = arg;
    fd_clear(&channel->socket);
    g_hash_table_unref(channel->questions);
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
    Rights rights = { 0 };
    if (fds && fds->count) {
        rights.header = (struct cmsghdr){ CMSG_LEN(sizeof(int) * fds->count), SOL_SOCKET, SCM_RIGHTS };
        memcpy(CMSG_DATA(&rights.header), fds->list, sizeof(int) * fds->count);
        message.msg_control = &rights;
        message.msg_controllen = rights.header.cmsg_len;
    }
    g_autoptr(Held) turn = lock_take(&channel->sending);
    while (sendmsg(channel->socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        if (errno != EAGAIN || !coro_wait_fd(channel->socket, EV_WRITE, deadline))
            return FALSE;
    return TRUE;
}

static void run_errand(void *arg)
{
    g_autofree Job *job = arg;
    g_autoptr(Channel) channel = job->channel;
    g_autoptr(Arena) arena = job->errand.arena;
    g_autoptr(GError) error = NULL;
    Wire__Packet *answer = &job->errand.answer;
    if (!channel->func(channel->context, &job->errand, &error)) {
        answer->body_case = WIRE__PACKET__BODY__NOT_SET;
        answer->error_code = error_code(error);
        answer->error = error->message;
    }
    descriptors_clear(&job->errand.fds);
    answer->id = job->errand.request->id;
    answer->is_answer = TRUE;
    send_packet(channel, answer, NULL, FOREVER);
}

static void take_answer(const Channel *channel, const Wire__Packet *answer)
{
    Question *question = g_hash_table_lookup(channel->questions, &answer->id);
    if (question) {
        question->answer = message_clone(question->arena, answer);
        coro_wake(question->asker);
    }
}

static gboolean receive_packet(Channel *channel)
{
    static uint8_t data[LIMIT_PACKET_BYTES];
    Rights rights;
    struct msghdr message = { .msg_iov = &(struct iovec){ data, sizeof data },
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = CMSG_LEN(sizeof(int) * (GUEST_FD_COUNT)) };
    ssize_t size = recvmsg(channel->socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && errno == EAGAIN && coro_wait_fd(channel->socket, EV_READ, FOREVER);
    g_auto(Descriptors) fds = { 0 };
    if (CMSG_FIRSTHDR(&message)) {
        fds.count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds.list, CMSG_DATA(&rights.header), sizeof(int) * fds.count);
    }
    g_autoptr(Arena) arena = arena_new();
    const Wire__Packet *packet = message_decode(arena, &wire__packet__descriptor, data, size, NULL);
    explicit_bzero(data, size);
    if (packet && packet->is_answer) {
        take_answer(channel, packet);
    } else if (packet) {
        Job job = { channel_acquire(channel), { packet, fds, WIRE__PACKET__INIT, g_steal_pointer(&arena) } };
        fds.count = 0;
        coro_spawn(run_errand, g_memdup2(&job, sizeof job));
    }
    return packet != NULL;
}

static void wake_asker(void *id, void *question, void *unused)
{
    coro_wake(((Question *)question)->asker);
}

static void keep_receiving(void *arg)
{
    g_autoptr(Channel) channel = arg;
    while (receive_packet(channel))
        ;
    channel_close(channel);
    channel->ended = TRUE;
    g_hash_table_foreach(channel->questions, wake_asker, NULL);
    cond_broadcast(&channel->on_end);
}

Channel *channel_new(int socket, ErrandFunc func, void *context)
{
    Channel *channel = g_rc_box_new(Channel);
    *channel = (Channel){ socket, func, context, .questions = g_hash_table_new(g_int64_hash, g_int64_equal) };
    coro_spawn(keep_receiving, channel_acquire(channel));
    return channel;
}

Wire__Packet *channel_ask(Channel *channel, Wire__Packet *request, const Descriptors *fds, int64_t timeout_ms,
                          Arena *arena, GError **error)
{
    g_autoptr(Channel) held = channel ? channel_acquire(channel) : NULL;
    Question question = { .asker = coro_self(), .arena = arena };
    int64_t deadline = deadline_in(timeout_ms);
    if (held) {
        request->id = question.id = ++held->last_id;
        g_hash_table_insert(held->questions, &question.id, &question);
        gboolean sent = send_packet(held, request, fds, deadline);
        while (sent && !question.answer && !held->ended && !coro_cancelled() && !deadline_passed(deadline))
            coro_park(deadline);
        g_hash_table_remove(held->questions, &question.id);
    }
    if (!question.answer)
        error_set(error, ERR_UNAVAILABLE, "the agent and the bridge are not in touch");
    else if (question.answer->error_code)
        error_set(error, question.answer->error_code, "%s", question.answer->error);
    else
        return question.answer;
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
