/* Counts the changes that the processes of a cgroup make to ext4 file systems. A cgroup with no entry in the
 * map is ignored. A sandbox's services are in a cgroup of their own, so their changes do not count. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "ebpf/loader/layout.h"

char licence[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, NET_SLOTS);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u64);
    __type(value, __u64);
} writers SEC(".maps");

static int count(void)
{
    __u64 cgroup = bpf_get_current_cgroup_id(), *changes = bpf_map_lookup_elem(&writers, &cgroup);
    if (changes)
        __sync_fetch_and_add(changes, 1);
    return 0;
}

/* Fires for every change of a name, an attribute or a file's times, so it also sees writes through mmap(). */
SEC("raw_tp/ext4_mark_inode_dirty")
int count_changes(void *arguments)
{
    return count();
}

/* This second hook is needed because a write does not update a file's times if they were already set in
 * the same clock tick. */
SEC("raw_tp/ext4_da_write_begin")
int count_writes(void *arguments)
{
    return count();
}
