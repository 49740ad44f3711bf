/* What torpor-init says about the runner process, to a session with a scheduler that agrees to everything:
 * the scheduler can decode each request, commits come in order, no more is released than has come, and the
 * rest of the agent gets its turns. The first byte of an input has the flags below, and the rest is what init
 * sends on each connection. */
#include "nodeagent/runner/session.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/loop/socket.h"
#include "fuzz/fuzz.h"
#include "nodeagent/sandbox/link.h"
#include "nodeagent/wire/per_input.h"

enum {
    RESUMES = 1 << 0,
    IS_PER_INPUT = 1 << 1,
    IS_TRIAL = 1 << 2,
    IS_KILL = 1 << 3,
};

/* Lines fill a request, which ends a turn. Other frames could go on for ever. */
#define LIMIT_IDLE_FRAMES 8

static struct {
    Binary frames;
    uint8_t flags;
    size_t unreleased_bytes, idle_frames;
    gboolean has_committed;
    uint64_t next_position;
} scene;

struct RpcCall {
    gboolean is_inbox, has_answered;
};

/* ---- In the place of the sandbox */

typeof(socket_connect) __wrap_socket_connect;
typeof(socket_write) __wrap_socket_write;
typeof(link_receive) __wrap_link_receive, __real_link_receive;
typeof(sandbox_out_of_memory_kills) __wrap_sandbox_out_of_memory_kills;
typeof(log_write) __wrap_log_write;

int __wrap_socket_connect(const char *folder, const char *name, int type)
{
    int ends[2] = { -1, -1 };
    if (socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) < 0 ||
        !fd_write_all(ends[1], scene.frames.data, scene.frames.len))
        g_error("cannot queue the frames: %s", g_strerror(errno));
    fd_clear(&ends[1]);
    return ends[0];
}

gboolean __wrap_socket_write(int fd, Binary frame, GError **error)
{
    WireHeader header;
    WireUpdate update;
    memcpy(&header, frame.data, sizeof header);
    if (header.type == WIRE_UPDATE) {
        memcpy(&update, frame.data + sizeof header, sizeof update);
        g_assert(update.release_bytes <= scene.unreleased_bytes && update.state.size <= WIRE_STATE_BYTES);
        scene.unreleased_bytes -= update.release_bytes;
    }
    return TRUE;
}

gboolean __wrap_link_receive(Link *link, int64_t deadline, LinkFrame *frame, GError **error)
{
    if (!__real_link_receive(link, deadline, frame, error))
        return FALSE;
    size_t line_bytes = frame->type == WIRE_LINES ? frame->body.len : 0;
    scene.unreleased_bytes += line_bytes;
    scene.idle_frames += !line_bytes;
    g_assert(scene.idle_frames <= LIMIT_IDLE_FRAMES);
    return TRUE;
}

uint64_t __wrap_sandbox_out_of_memory_kills(const Sandbox *sandbox)
{
    return 1;
}

void __wrap_log_write(const char *level, const char *key, const char *value, const char *format, ...)
{
}

/* ---- In the place of the scheduler, which has one input for the runner and nothing to replay */

typeof(rpc_open) __wrap_rpc_open;
typeof(rpc_receive) __wrap_rpc_receive;
typeof(rpc_call_free) __wrap_rpc_call_free;
typeof(rpc_call) __wrap_rpc_call;

RpcCall *__wrap_rpc_open(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms)
{
    return g_memdup2(&(RpcCall){ g_str_equal(method, "WatchInbox") }, sizeof(RpcCall));
}

void *__wrap_rpc_receive(RpcCall *call, Arena *arena, GError **error)
{
    static Cluster__InboxFront front = { .input = 1 };
    static Cluster__Live live = { .session = 1 };
    static Cluster__BeginSessionResponse begun = { .live = &live };
    if (!call->has_answered) {
        call->has_answered = TRUE;
        return call->is_inbox ? (void *)&front : &begun;
    }
    while (call->is_inbox && coro_check(error))
        coro_park(FOREVER);
    return NULL;
}

void __wrap_rpc_call_free(RpcCall *call)
{
    g_free(call);
}

static Cluster__CommitResponse *commit(const Cluster__CommitRequest *request, Arena *arena)
{
    g_assert(request->session && request->n_commits);
    g_assert(!scene.has_committed || request->position == scene.next_position);
    scene.has_committed = TRUE;
    scene.next_position = request->position + request->n_commits;
    for (size_t i = 0; i < request->n_commits; i++)
        g_assert(request->commits[i]->input || !request->commits[i]->ack);
    Cluster__CommitResponse *response = message_new(arena, &cluster__commit_response__descriptor);
    response->seqs = arena_array(arena, uint64_t, response->n_seqs = request->n_commits);
    return response;
}

void *__wrap_rpc_call(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms,
                      Arena *arena, GError **error)
{
    fuzz_check_message(request);
    coro_park(0);
    return g_str_equal(method, "Commit") ? commit(request, arena)
                                         : message_new(arena, &cluster__empty__descriptor);
}

/* ---- In the place of the rest of the agent */

static void note_activity(void *owner)
{
}

static Cluster__CommitResponse *commit_with_disk(void *owner, Cluster__CommitRequest *request, Arena *arena,
                                                 GError **error)
{
    g_assert(request->n_commits == 1);
    return __wrap_rpc_call(NULL, "Commit", request, 0, arena, error);
}

static gboolean accept_trial(void *arg, uint64_t session, GError **error)
{
    g_assert(!scene.has_committed);
    return TRUE;
}

static void take_turns(void *unused)
{
    for (; !coro_cancelled(); coro_park(0))
        scene.idle_frames = 0;
}

static void run_session(void *arena)
{
    Stored__Assignment assignment = STORED__ASSIGNMENT__INIT;
    assignment.spec = message_new(arena, &api__template__descriptor);
    assignment.spec->resources = message_new(arena, &api__resources__descriptor);
    assignment.spec->mode = scene.flags & IS_PER_INPUT ? PER_INPUT_MODE : "";
    assignment.spec->swap_timeout_ms = INT32_MAX;
    SessionContext seat = { .assignment = &assignment,
                            .instance = message_new(arena, &cluster__instance__descriptor),
                            .folder = "",
                            .grace_ms = INT32_MAX,
                            .note_activity = note_activity,
                            .commit_with_disk = commit_with_disk };
    g_autoptr(Coro) bystander = coro_start(take_turns, NULL);
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(GError) error = NULL;
    SessionEnd end;
    gboolean ok = TRUE;
    if (scene.flags & IS_KILL)
        ok = session_kill(&seat, output, &error);
    else if (scene.flags & IS_TRIAL)
        ok = session_try(&seat, &(Canary){ &assignment, accept_trial }, &end, &error);
    else
        session_run(&seat, scene.flags & RESUMES);
    g_assert(ok ? !error : error && g_utf8_validate(error->message, -1, NULL));
    g_assert(output->len <= WIRE_OUTPUT_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    g_autoptr(Arena) arena = arena_new();
    scene = (typeof(scene)){ { size - 1, (uint8_t *)data + 1 }, data[0] };
    loop_run(run_session, arena);
    return 0;
}
