/* The keys, values and records of the pinned maps. Audit tooling reads them too, so a change needs a new
 * LAYOUT_FOLDER; docs/ebpf.md describes them. A __be32 is in network order, and all else in the host's. */
#pragma once
#include <linux/types.h>

/* These paths are relative to the node's state folder. */
#define LAYOUT_MOUNT "bpf"
#define LAYOUT_FOLDER LAYOUT_MOUNT "/v1"

/* Addresses inside every sandbox, from a range that no real host has. The bridge answers DNS and HTTP at
 * NET_BRIDGE. A sandbox's own address is NET_SANDBOXES plus its slot. */
#define NET_BRIDGE 0xf0000001U
#define NET_SANDBOXES 0xf0010000U
#define NET_SLOTS 16384
#define PORT_DNS 53

enum rate {
    RATE_FIRST_CONTACT,
    RATE_CONNECT,
    RATE_EXEC,
    RATE_COUNT
};

/* The value of the "runners" map, whose key is the id of the sandbox's cgroup. */
struct runner {
    char id[32];
    __be32 address;
    __u32 zero;
    /* The number of records that were over a rate limit, or found the ring full. */
    __u64 dropped;
    __u64 due_ns[RATE_COUNT]; /* For each rate limit, when its token bucket will be full again. */
};

/* The key of the "allowed" map, which is a prefix trie. */
struct allowed_key {
    __u32 bits; /* ALLOWED_FIXED_BITS, plus the prefix length of the address. */
    __u32 port;
    __u64 cgroup;
    __be32 address;
    __u32 zero;
};
#define ALLOWED_FIXED_BITS 96

struct allowed {
    char name[256]; /* The name that last resolved to the address. Empty for a range. */
};

/* The key of the "reach" map, a prefix trie that holds the operator's egress policy for the whole node.
 * Its __u32 value is 1 for a range that is refused. */
struct reach_key {
    __u32 bits;
    __be32 address;
};

enum record_kind {
    RECORD_CONNECT = 1,
    RECORD_EXEC,
    RECORD_SOCKET
};

enum verdict {
    VERDICT_ALLOW,
    VERDICT_NO_RULE,
    VERDICT_OPERATOR,
    VERDICT_PROTOCOL,
    VERDICT_NO_BRIDGE,
    VERDICT_SOURCE,
};

/* An entry of the "records" ring buffer. */
struct record {
    __u64 boot_ns;
    __u64 cgroup;
    __u32 pid; /* In the sandbox's PID namespace. */
    __u32 host_pid;
    __u8 kind;
    __u8 verdict;
    __u16 protocol;
    __u16 port;
    __u16 command_bytes;
    __be32 address[4]; /* IPv6, or IPv4 mapped into it. */
    char target[256];  /* A host's name, or a program's path. */
    char command[256]; /* The start of the arguments, each ended by a NUL. */
};

_Static_assert(sizeof(struct record) == 560 && __builtin_offsetof(struct record, target) == 48,
               "the layout is documented");

/* The "written" map has one bit for each 64 KiB of a loop device, and one entry for each GiB. */
#define WRITTEN_CHUNK_SHIFT 16
#define WRITTEN_REGION_WORDS 256

struct written_key {
    /* The device's sequence number, which is unique for each attachment within a boot. */
    __u64 device;
    __u64 region;
};

struct written {
    __u64 words[WRITTEN_REGION_WORDS];
};
