/* The maps. The loader pins each under its name. */
#pragma once
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "ebpf/loader/layout.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, NET_SLOTS);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u64);
    __type(value, struct runner);
} runners SEC(".maps");

/* A trie takes memory only for the entries that it holds. The bridge limits the entries of each runner. */
struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(max_entries, 1 << 28);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct allowed_key);
    __type(value, struct allowed);
} allowed SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(max_entries, 1 << 16);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct reach_key);
    __type(value, __u32);
} reach SEC(".maps");

/* The time on the boot clock until which connections are allowed. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} deadline SEC(".maps");

/* The bridge's listener in each sandbox, by slot. The kernel removes a listener when it is closed. */
struct {
    __uint(type, BPF_MAP_TYPE_SOCKMAP);
    __uint(max_entries, NET_SLOTS);
    __type(key, __u32);
    __type(value, __u64);
} listeners SEC(".maps");

struct contact {
    __u64 cgroup;
    __be32 address[4];
    __u64 verdict;
};

/* When each destination was last recorded as a first contact. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1 << 14);
    __type(key, struct contact);
    __type(value, __u64);
} contacts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
} records SEC(".maps");
