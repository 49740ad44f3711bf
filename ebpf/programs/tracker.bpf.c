/* Marks the chunks that are written on a node's loop devices. A device with no entry in the map is ignored.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "ebpf/loader/layout.h"

#define SECTOR_SHIFT 9
/* This bit is set in every operation that changes data: writes, discards and zeroing. */
#define REQUEST_CHANGES 1

/* The kernel offers its tracing helpers only to programs with a GPL-compatible licence. */
char licence[] SEC("license") = "Dual MIT/GPL";

/* These kernel structs declare only the fields that are read. libbpf finds their offsets in the running
 * kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct gendisk {
    __u64 diskseq;
};
struct request_queue {
    struct gendisk *disk;
};
struct request {
    struct request_queue *q;
    __u32 cmd_flags;
    unsigned int __data_len; /* NOLINT: the kernel's names. */
    __u64 __sector;          /* NOLINT */
};
#pragma clang attribute pop

/* The agent makes a device's entries before it is mounted, so this program never allocates. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1 << 18);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct written_key);
    __type(value, struct written);
} written SEC(".maps");

struct chunk_range {
    __u64 device, first_chunk, last_chunk;
};

static long mark_word(__u32 step, const struct chunk_range *chunk_range)
{
    __u64 word = chunk_range->first_chunk / 64 + step, bits = ~0ULL;
    struct written_key key = { .device = chunk_range->device, .region = word / WRITTEN_REGION_WORDS };
    struct written *region = bpf_map_lookup_elem(&written, &key);
    if (!region)
        return 1;
    if (!step)
        bits <<= chunk_range->first_chunk % 64;
    if (word == chunk_range->last_chunk / 64)
        bits &= ~0ULL >> (63 - chunk_range->last_chunk % 64);
    __sync_fetch_and_or(&region->words[word % WRITTEN_REGION_WORDS], bits);
    return 0;
}

SEC("tp_btf/block_rq_issue")
int track_writes(const struct request **arguments)
{
    const struct request *request = arguments[0];
    __u64 start = request->__sector << SECTOR_SHIFT, length = request->__data_len;
    if (!(request->cmd_flags & REQUEST_CHANGES) || !length)
        return 0;
    struct chunk_range chunk_range = { .device = request->q->disk->diskseq,
                                       .first_chunk = start >> WRITTEN_CHUNK_SHIFT,
                                       .last_chunk = (start + length - 1) >> WRITTEN_CHUNK_SHIFT };
    bpf_loop(chunk_range.last_chunk / 64 - chunk_range.first_chunk / 64 + 1, mark_word, &chunk_range, 0);
    return 0;
}
