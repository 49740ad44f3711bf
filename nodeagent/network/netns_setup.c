/* A sandbox has only lo. A route makes every address local to it, so a connection that the kernel has allowed
 * arrives in the namespace again, where it is steered to the bridge's listener. */
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <unistd.h>

#include "common/base/file.h"
#include "nodeagent/network/network_internal.h"

#define LOOPBACK_INDEX 1
#define NETLINK_BYTES 1024
/* Unassigned, so that no server in the sandbox is likely to want it. */
#define LISTENER_PORT 4

typedef struct mnl_socket Netlink;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Netlink, mnl_socket_close)

typedef struct {
    const Network *network;
    unsigned slot;
    Descriptors *fds;
} Job;

typedef union {
    struct nlmsghdr header;
    char bytes[NETLINK_BYTES];
} Request;

static void *begin_request(Request *request, uint16_t type, size_t body_size)
{
    struct nlmsghdr *header = mnl_nlmsg_put_header(request);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE;
    return mnl_nlmsg_put_extra_header(header, body_size);
}

static gboolean send_request(const Netlink *netlink, Request *request)
{
    ssize_t size = mnl_socket_sendto(netlink, request, request->header.nlmsg_len) < 0
                       ? -1
                       : mnl_socket_recvfrom(netlink, request, sizeof *request);
    return size > 0 && mnl_cb_run(request, size, 0, 0, NULL, NULL) != MNL_CB_ERROR;
}

static gboolean add_address(const Netlink *netlink, Address own)
{
    Request request = { 0 };
    struct ifaddrmsg *address = begin_request(&request, RTM_NEWADDR, sizeof *address);
    *address = (struct ifaddrmsg){ .ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = LOOPBACK_INDEX };
    mnl_attr_put_u32(&request.header, IFA_LOCAL, htonl(own));
    return send_request(netlink, &request);
}

static gboolean add_route(const Netlink *netlink, Address own)
{
    Request request = { 0 };
    struct rtmsg *route = begin_request(&request, RTM_NEWROUTE, sizeof *route);
    *route = (struct rtmsg){ .rtm_family = AF_INET,
                             .rtm_table = RT_TABLE_LOCAL,
                             .rtm_protocol = RTPROT_STATIC,
                             .rtm_scope = RT_SCOPE_HOST,
                             .rtm_type = RTN_LOCAL };
    mnl_attr_put_u32(&request.header, RTA_OIF, LOOPBACK_INDEX);
    mnl_attr_put_u32(&request.header, RTA_PREFSRC, htonl(own));
    return send_request(netlink, &request);
}

/* The sandbox can still have a DNS server of its own, on all addresses. */
static gboolean add_socket(Descriptors *fds, int type, uint16_t port)
{
    auto_fd fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = { AF_INET, htons(port), { htonl(NET_BRIDGE) } };
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return FALSE;
    fds->list[fds->count++] = g_steal_fd(&fd);
    return TRUE;
}

/* In the order of the bridge's GUEST_FD_ names. */
static gboolean build_inside(void *arg, GError **error)
{
    const Job *job = arg;
    auto_fd namespace = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    g_autoptr(Netlink) netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    Descriptors *fds = job->fds;
    if (!netlink || !add_address(netlink, NET_SANDBOXES + job->slot) ||
        !add_route(netlink, NET_SANDBOXES + job->slot))
        return fail_errno(error, "give the sandbox its address");
    if (!(add_socket(fds, SOCK_STREAM, LISTENER_PORT) || add_socket(fds, SOCK_STREAM, 0)) ||
        !add_socket(fds, SOCK_DGRAM, PORT_DNS))
        return fail_errno(error, "listen in the sandbox");
    fds->list[fds->count++] =
        programs_steer(job->network->programs, namespace, job->slot, fds->list[SANDBOX_FD_LISTENER], error);
    return fds->list[SANDBOX_FD_STEERING] >= 0;
}

gboolean netns_setup(const Network *network, const Sandbox *sandbox, unsigned slot, Descriptors *fds,
                     GError **error)
{
    return sandbox_run_in_network(sandbox, build_inside,
                                  &(Job){ .network = network, .slot = slot, .fds = fds }, error);
}
