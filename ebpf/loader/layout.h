/* The keys, values and records of the pinned maps. Audit tooling reads them too, so a change needs a new
 * LAYOUT_FOLDER; docs/ebpf.md describes them. A __be32 is in network order, and all else in the host's. */
#pragma once
#include <linux/types.h>

/* Below a node's state folder. */
#define LAYOUT_MOUNT "bpf"
#define LAYOUT_FOLDER LAYOUT_MOUNT "/v1"

/* Inside every sandbox, from a range that no real host has. The bridge answers DNS and HTTP at the first
 * address; a sandbox's own is the second plus its slot. */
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

/* "runners", by the id of the sandbox's cgroup. */
struct runner {
    char id[32];
    __be32 address;
    __u32 zero;
    __u64 dropped;            /* Records that were over a rate, or found the ring full. */
    __u64 due_ns[RATE_COUNT]; /* When each rate's allowance will be whole again. */
};

/* "allowed": a prefix trie. */
struct allowed_key {
    __u32 bits; /* ALLOWED_FIXED_BITS, plus those of the address. */
    __u32 port;
    __u64 cgroup;
    __be32 address;
    __u32 zero;
};
#define ALLOWED_FIXED_BITS 96

struct allowed {
    char name[256]; /* What was last resolved to the address. Empty for a range. */
};

/* "reach": a prefix trie for the whole node, whose __u32 value is 1 where the operator refuses. */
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

/* "records": a ring buffer. */
struct record {
    __u64 boot_ns;
    __u64 cgroup;
    __u32 pid; /* As the sandbox numbers it. */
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

/* "written": a bit for each 64 KiB of a loop device, in one entry for each GiB. */
#define WRITTEN_CHUNK_SHIFT 16
#define WRITTEN_REGION_WORDS 256

struct written_key {
    __u64 device; /* Its sequence number, which no other attachment has in the same boot. */
    __u64 region;
};

struct written {
    __u64 words[WRITTEN_REGION_WORDS];
};
