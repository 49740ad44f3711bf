#include "bridge/net/resolver.h"

#include <ares.h>
#include <event2/event.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/coro.h"

/* Clients commonly ask again after five seconds. */
#define TRY_TIMEOUT_MS 1500
#define TRIES 2
#define LOOKUP_TIMEOUT_MS 15000

typedef struct {
    int sockets; /* An epoll descriptor. */
    gboolean done;
    int status;
    GArray *addresses;
} Lookup;

static char *resolv_conf;

gboolean resolver_init(const char *resolv_conf_file, const char *hosts_file, GError **error)
{
    const char *const paths[] = { resolv_conf_file, hosts_file };
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        if (*paths[i] && access(paths[i], R_OK) < 0)
            return fail_errno(error, "the bridge has no privileges, and must be able to read %s", paths[i]);
    resolv_conf = g_strdup(*resolv_conf_file ? resolv_conf_file : "/etc/resolv.conf");
    g_setenv("CARES_HOSTS", *hosts_file ? hosts_file : "/etc/hosts", TRUE);
    ares_library_init(ARES_LIB_INIT_ALL);
    return TRUE;
}

static void watch_socket(void *arg, ares_socket_t socket, int readable, int writable)
{
    const Lookup *lookup = arg;
    struct epoll_event event = { .events = (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0),
                                 .data = { .fd = socket } };
    epoll_ctl(lookup->sockets, EPOLL_CTL_DEL, socket, NULL);
    if (event.events)
        epoll_ctl(lookup->sockets, EPOLL_CTL_ADD, socket, &event);
}

static void on_result(void *arg, int status, int timeouts, struct ares_addrinfo *result)
{
    Lookup *lookup = arg;
    lookup->done = TRUE;
    lookup->status = status;
    for (const struct ares_addrinfo_node *node = result ? result->nodes : NULL;
         node && lookup->addresses->len < RESOLVER_LIMIT_ADDRESSES; node = node->ai_next) {
        if (node->ai_family == AF_INET) {
            Address address = ntohl(((const struct sockaddr_in *)node->ai_addr)->sin_addr.s_addr);
            g_array_append_val(lookup->addresses, address);
        }
    }
    ares_freeaddrinfo(result);
}

static void drive(ares_channel channel, const Lookup *lookup)
{
    for (int64_t deadline = deadline_in(LOOKUP_TIMEOUT_MS);
         !lookup->done && !coro_cancelled() && !deadline_passed(deadline);) {
        struct timeval longest = { .tv_sec = 1 }, room, *pause = ares_timeout(channel, &longest, &room);
        coro_wait_fd(lookup->sockets, EV_READ, deadline_in(pause->tv_sec * 1000 + pause->tv_usec / 1000 + 1));
        struct epoll_event event = { 0 };
        epoll_wait(lookup->sockets, &event, 1, 0);
        ares_process_fd(channel, event.events & ~EPOLLOUT ? event.data.fd : ARES_SOCKET_BAD,
                        event.events & EPOLLOUT ? event.data.fd : ARES_SOCKET_BAD);
    }
}

GArray *resolver_look_up(const char *name, GError **error)
{
    g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(Address));
    auto_fd sockets = epoll_create1(EPOLL_CLOEXEC);
    Lookup lookup = { .sockets = sockets, .addresses = addresses };
    struct ares_options options = { .timeout = TRY_TIMEOUT_MS,
                                    .tries = TRIES,
                                    .lookups = "fb",
                                    .sock_state_cb = watch_socket,
                                    .sock_state_cb_data = &lookup,
                                    .resolvconf_path = resolv_conf };
    ares_channel channel = NULL;
    lookup.status =
        sockets < 0 ? ARES_ENOMEM
                    : ares_init_options(&channel, &options,
                                        ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                            ARES_OPT_DOMAINS | ARES_OPT_SOCK_STATE_CB | ARES_OPT_RESOLVCONF);
    if (lookup.status == ARES_SUCCESS) {
        struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT | ARES_AI_ENVHOSTS,
                                             .ai_family = AF_INET };
        ares_getaddrinfo(channel, name, NULL, &hints, on_result, &lookup);
        drive(channel, &lookup);
        ares_destroy(channel);
    }
    if (lookup.status == ARES_SUCCESS || lookup.status == ARES_ENODATA)
        return g_steal_pointer(&addresses);
    error_set(error, lookup.status == ARES_ENOTFOUND ? ERR_NOT_FOUND : ERR_UNAVAILABLE, "look up %s: %s",
              name, ares_strerror(lookup.status == ARES_EDESTRUCTION ? ARES_ETIMEOUT : lookup.status));
    return NULL;
}
