/* A connection to a sandbox's init. What comes from there is hostile until checked. */
#pragma once
#include "common/base/message.h"
#include "common/loop/coro.h"
#include "nodeagent/wire/frames.h"

typedef struct Link Link;

/* The control socket in a runner's folder, for init to inherit. */
int link_listen(const char *folder, GError **error);

/* ERR_ABORTED if no sandbox is there. */
Link *link_open(const char *folder, GError **error);
void link_free(Link *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Link, link_free)

/* Yields until the kernel has the frame, which init then gets even if this process dies. The body is the two
 * parts, joined. Frames go out in the order of the calls. */
gboolean link_send(Link *link, WireType type, Binary first, Binary second, GError **error);
/* link_pack() collects frames, and link_send_packed() sends them all at once, as link_send() would. */
void link_pack(GByteArray *frames, WireType type, Binary first, Binary second);
gboolean link_send_packed(Link *link, const GByteArray *frames, GError **error);

typedef struct {
    WireType type;
    Binary body; /* Lasts until the next call. */
} LinkFrame;

/* Yields, unless the deadline has passed: then, with no frame, it is ERR_TIMEOUT. WIRE_REFUSED has
 * the code of its cause, and the end of the connection is ERR_UNAVAILABLE. */
gboolean link_receive(Link *link, int64_t deadline, LinkFrame *frame, GError **error);
/* Copies the start of a body. Fails unless the frame has that type, and is long enough. */
gboolean link_unpack(const LinkFrame *frame, WireType type, void *value, size_t size, GError **error);

/* Yields until WIRE_EXIT. Of what is printed before that, the last `limit_bytes` are kept. */
gboolean link_await_exit(Link *link, int64_t deadline, GByteArray *output, size_t limit_bytes, WireExit *exit,
                         GError **error);

/* Opens a connection and sends its request. It never yields if that is small. */
Link *link_ask(const char *folder, WireType type, Binary request, GError **error);
/* Has init kill the runner process's group. Never yields. */
void link_kill_runner(const char *folder, uint32_t delay_ms);

#define binary_of(value) ((Binary){ sizeof(value), (uint8_t *)&(value) })
#define NO_BINARY ((Binary){ 0 })
