/* Writes audit records to the ring buffer. Each runner is rate limited, so that no runner can fill the
 * ring. */
#pragma once
#include "ebpf/programs/maps.h"

#include <bpf/bpf_core_read.h>

#define SECOND_NS 1000000000ULL

/* These kernel structs declare only the fields that are read. libbpf finds their offsets in the running
 * kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct upid {
    int nr;
};
struct pid {
    unsigned int level;
    struct upid numbers[1];
};
struct mm_struct {
    unsigned long arg_start, arg_end;
};
struct task_struct {
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct mm_struct *mm;
};
struct linux_binprm {
    const char *filename;
};
#pragma clang attribute pop

#define CGROUP_LEVELS 32

/* Returns the cgroup id that identifies the calling process's sandbox. The sandbox's services are in a
 * child of that cgroup. */
static __always_inline __u64 sandbox_cgroup(void)
{
    __u64 own = bpf_get_current_cgroup_id(), parent = 0;
    if (bpf_map_lookup_elem(&runners, &own))
        return own;
    for (int level = 0; level < CGROUP_LEVELS; level++) {
        __u64 ancestor = bpf_get_current_ancestor_cgroup_id(level);
        if (ancestor == own)
            return parent;
        parent = ancestor;
    }
    return 0;
}

/* CPUs can race here, which only lets a few extra records through. */
static __always_inline int is_within_rate(struct runner *runner, enum rate rate)
{
    const __u64 per_second = rate == RATE_CONNECT ? 20 : 100, burst = rate == RATE_CONNECT ? 200 : 2000;
    __u64 now = bpf_ktime_get_boot_ns(), due = runner->due_ns[rate] > now ? runner->due_ns[rate] : now;
    if (due - now >= burst * SECOND_NS / per_second)
        return 0;
    runner->due_ns[rate] = due + SECOND_NS / per_second;
    return 1;
}

static __always_inline __u32 innermost_pid(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
    struct upid *number =
        (void *)&pid->numbers[0] + (__u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);
    return BPF_CORE_READ(number, nr);
}

/* Reserves a record, and fills in the calling process. Returns NULL, and counts a drop, if the record is
 * over its rate or the ring is full. */
static __always_inline struct record *record_begin(struct runner *runner, enum record_kind kind,
                                                   int within_rate)
{
    struct record *record = within_rate ? bpf_ringbuf_reserve(&records, sizeof *record, 0) : 0;
    if (!record) {
        __sync_fetch_and_add(&runner->dropped, 1);
        return 0;
    }
    struct task_struct *task = (void *)bpf_get_current_task(); // NOLINT(performance-no-int-to-ptr)
    __builtin_memset(record, 0, sizeof *record);
    record->boot_ns = bpf_ktime_get_boot_ns();
    record->cgroup = sandbox_cgroup();
    record->pid = innermost_pid(task);
    record->host_pid = bpf_get_current_pid_tgid() >> 32;
    record->kind = kind;

    __u64 start = BPF_CORE_READ(task, mm, arg_start), size = BPF_CORE_READ(task, mm, arg_end) - start;
    if (size > sizeof record->command)
        size = sizeof record->command;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (bpf_probe_read_user(record->command, size, (void *)start) == 0)
        record->command_bytes = size;
    else
        bpf_get_current_comm(record->command, 16);
    return record;
}
