/* Allows or refuses each connection of a sandbox, and steers the allowed ones to the bridge. It records
 * the connections, and the programs that the sandbox runs. The cgroup hooks are attached to the parent
 * cgroup of a node's sandboxes, and see no other process. */
#include "ebpf/programs/record.h"

#include <bpf/bpf_endian.h>
#include <linux/in.h>

#define AF_INET 2
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define PORT_HTTP 80
#define PORT_HTTPS 443
#define V4_MAPPED bpf_htonl(0xffff)
#define FIRST_CONTACT_AGAIN_NS (3600 * SECOND_NS)

enum {
    REFUSE,
    PERMIT
};

/* The kernel offers its tracing helpers only to programs with a GPL-compatible licence. */
char licence[] SEC("license") = "Dual MIT/GPL";

struct attempt {
    struct contact contact;
    __be32 source;
    __u16 protocol, port;
    int sends; /* False when a UDP socket is connected, which sends no packet. */
};

static __always_inline struct runner *current_runner(void)
{
    __u64 cgroup = sandbox_cgroup();
    return bpf_map_lookup_elem(&runners, &cgroup);
}

static __always_inline int is_loopback(__be32 address)
{
    return !address || bpf_ntohl(address) >> 24 == 127;
}

static __always_inline int bridge_is_open(void)
{
    __u32 zero = 0;
    const __u64 *until_ns = bpf_map_lookup_elem(&deadline, &zero);
    return until_ns && bpf_ktime_get_boot_ns() < *until_ns;
}

/* First contacts have their own rate limit, so that a flood to one host cannot hide a contact with
 * another. */
static __always_inline void report(struct runner *runner, const struct attempt *attempt,
                                   const struct allowed *rule)
{
    __u64 now = bpf_ktime_get_boot_ns();
    const __u64 *last = bpf_map_lookup_elem(&contacts, &attempt->contact);
    int is_first =
        (!last || now - *last > FIRST_CONTACT_AGAIN_NS) && is_within_rate(runner, RATE_FIRST_CONTACT);
    struct record *record =
        record_begin(runner, RECORD_CONNECT, is_first || is_within_rate(runner, RATE_CONNECT));
    if (!record)
        return;
    if (is_first)
        bpf_map_update_elem(&contacts, &attempt->contact, &now, BPF_ANY);
    record->verdict = attempt->contact.verdict;
    record->protocol = attempt->protocol;
    record->port = attempt->port;
    __builtin_memcpy(record->address, attempt->contact.address, sizeof record->address);
    if (rule)
        bpf_probe_read_kernel_str(record->target, sizeof record->target, rule->name);
    bpf_ringbuf_submit(record, 0);
}

static __always_inline enum verdict judge(const struct runner *runner, const struct attempt *attempt,
                                          int has_rule)
{
    __be32 address = attempt->contact.address[3];
    struct reach_key key = { .bits = 32, .address = address };
    const __u32 *refused = bpf_map_lookup_elem(&reach, &key);
    if (attempt->protocol != IPPROTO_TCP)
        return VERDICT_PROTOCOL;
    if (!has_rule)
        return VERDICT_NO_RULE;
    if (address != bpf_htonl(NET_BRIDGE) && (!refused || *refused))
        return VERDICT_OPERATOR;
    /* The source address selects the listener, and a sandbox can bind any address. So a forged source must
     * be refused. */
    if (attempt->source && attempt->source != runner->address)
        return VERDICT_SOURCE;
    return bridge_is_open() ? VERDICT_ALLOW : VERDICT_NO_BRIDGE;
}

static __always_inline int decide4(struct attempt *attempt)
{
    __be32 address = attempt->contact.address[3];
    struct runner *runner = current_runner();
    if (is_loopback(address) || (runner && address == runner->address))
        return PERMIT;
    if (!runner)
        return REFUSE;
    int is_service =
        address == bpf_htonl(NET_BRIDGE) && (attempt->port == PORT_DNS || attempt->port == PORT_HTTP);
    if (is_service && attempt->protocol == IPPROTO_UDP)
        return PERMIT;

    struct allowed_key key = { .bits = ALLOWED_FIXED_BITS + 32,
                               .port = attempt->port,
                               .cgroup = attempt->contact.cgroup,
                               .address = address };
    const struct allowed *rule = bpf_map_lookup_elem(&allowed, &key);
    enum verdict verdict = attempt->contact.verdict = judge(runner, attempt, rule || is_service);
    key.port = PORT_HTTPS;
    if (!rule) /* The entry for port 443 may still give the host's name for the record. */
        rule = bpf_map_lookup_elem(&allowed, &key);
    /* Two cases are not recorded here. The bridge records the use of its own services. And resolvers sort
     * a name's addresses by connecting a UDP socket to each, which sends nothing. */
    if (is_service ? verdict != VERDICT_ALLOW : attempt->sends || !(rule || !attempt->port))
        report(runner, attempt, rule);
    return verdict == VERDICT_ALLOW ? PERMIT : REFUSE;
}

static __always_inline int decide(struct bpf_sock_addr *call, int is_ipv6, int is_connect)
{
    struct attempt attempt = { .contact = { .cgroup = sandbox_cgroup(), .address = { 0, 0, V4_MAPPED } },
                               .source = call->sk->src_ip4,
                               .protocol = call->protocol,
                               .port = bpf_ntohs(call->user_port),
                               .sends = !is_connect || call->protocol != IPPROTO_UDP };
    __be32 *address = attempt.contact.address;
    if (is_ipv6) {
        address[0] = call->user_ip6[0];
        address[1] = call->user_ip6[1];
        address[2] = call->user_ip6[2];
        address[3] = call->user_ip6[3];
    } else {
        address[3] = call->user_ip4;
    }
    if (!address[0] && !address[1] && address[2] == V4_MAPPED)
        return decide4(&attempt);
    if (!address[0] && !address[1] && !address[2] && bpf_ntohl(address[3]) <= 1)
        return PERMIT;
    struct runner *runner = current_runner();
    attempt.contact.verdict = VERDICT_PROTOCOL;
    if (runner)
        report(runner, &attempt, 0);
    return REFUSE;
}

SEC("cgroup/connect4")
int connect4(struct bpf_sock_addr *call)
{
    return decide(call, 0, 1);
}

SEC("cgroup/connect6")
int connect6(struct bpf_sock_addr *call)
{
    return decide(call, 1, 1);
}

SEC("cgroup/sendmsg4")
int sendmsg4(struct bpf_sock_addr *call)
{
    return decide(call, 0, 0);
}

SEC("cgroup/sendmsg6")
int sendmsg6(struct bpf_sock_addr *call)
{
    return decide(call, 1, 0);
}

/* The hooks above see only TCP and UDP, so sockets of other protocols are refused. */
SEC("cgroup/sock_create")
int sock_create(struct bpf_sock *socket)
{
    if ((socket->type == SOCK_STREAM && socket->protocol == IPPROTO_TCP) ||
        (socket->type == SOCK_DGRAM && socket->protocol == IPPROTO_UDP))
        return PERMIT;
    struct runner *runner = current_runner();
    struct record *record =
        runner ? record_begin(runner, RECORD_SOCKET, is_within_rate(runner, RATE_CONNECT)) : 0;
    if (record) {
        record->verdict = VERDICT_PROTOCOL;
        record->protocol = socket->protocol;
        bpf_ringbuf_submit(record, 0);
    }
    return REFUSE;
}

/* Attached to each sandbox's network namespace, where every address is routed to lo. */
SEC("sk_lookup")
int steer(struct bpf_sk_lookup *lookup)
{
    if (lookup->family != AF_INET || lookup->protocol != IPPROTO_TCP || is_loopback(lookup->local_ip4) ||
        bpf_ntohl(lookup->local_ip4) - NET_SANDBOXES < NET_SLOTS)
        return SK_PASS;
    __u32 slot = bpf_ntohl(lookup->remote_ip4) - NET_SANDBOXES;
    struct bpf_sock *listener = bpf_map_lookup_elem(&listeners, &slot);
    if (!listener)
        return SK_DROP;
    long failure = bpf_sk_assign(lookup, listener, 0);
    bpf_sk_release(listener);
    return failure ? SK_DROP : SK_PASS;
}

/* This program runs for the whole host, and ignores every process outside a sandbox. */
SEC("tp_btf/sched_process_exec")
int trace_exec(__u64 *arguments)
{
    struct runner *runner = current_runner();
    struct record *record = runner ? record_begin(runner, RECORD_EXEC, is_within_rate(runner, RATE_EXEC)) : 0;
    if (record) {
        struct linux_binprm *program = (void *)arguments[2]; // NOLINT(performance-no-int-to-ptr)
        bpf_probe_read_kernel_str(record->target, sizeof record->target, BPF_CORE_READ(program, filename));
        bpf_ringbuf_submit(record, 0);
    }
    return 0;
}
