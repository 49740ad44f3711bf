/* Limits of the API that more than one program enforces. docs/limits.md lists them for users. */
#pragma once

#define KIB (1024ULL)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define LIMIT_PAYLOAD_BYTES (512 * KIB)
#define LIMIT_LINE_BYTES (2 * MIB)
#define LIMIT_COMMIT_EVENTS 1024
#define LIMIT_COMMITS_PER_REQUEST 64
#define LIMIT_COMMAND_BYTES (256 * KIB)
#define LIMIT_SERVICES 32
/* The prefix of the command id of each service. */
#define SERVICE_PREFIX "service-"
#define LIMIT_BUNDLE_BYTES (256 * MIB)
#define LIMIT_BUNDLE_ENTRIES 100000
#define LIMIT_IMAGE_BYTES (32 * GIB)
#define LIMIT_IMAGE_ENTRIES 2000000
/* The total size of an image's paths, link targets and extended attributes, which are held in memory. */
#define LIMIT_IMAGE_NAME_BYTES (256 * MIB)
#define IMAGE_PART_BYTES (8 * MIB)
#define HOST_IMAGE "host"
/* How much of the output of a runner's processes is kept, and how much of it an error carries. */
#define LIMIT_OUTPUT_BYTES (256 * KIB)
#define LIMIT_ERROR_OUTPUT_BYTES KIB
#define LIMIT_DISK_BYTES (1024 * GIB)
#define LIMIT_EGRESS_RULES 256
#define LIMIT_SECRET_BYTES (16 * KIB)

/* etcd counts a lease in seconds. */
#define NODE_LEASE_RULE "whole seconds, from 2s to 10m"
#define node_lease_is_valid(ms) ((ms) >= 2000 && (ms) <= 600000 && (ms) % 1000 == 0)

#define LIMIT_NODE_LABELS 32
#define LIMIT_DRAINED_NODES 50
#define LIMIT_DRAIN_PARALLEL 64

#define LIMIT_REGIONS 32

/* How long a hibernation, swap, rebase, move or drain waits for a runner's work. */
#define USUAL_DEADLINE_MS 600000
#define LIMIT_DEADLINE_MS (7 * 86400000ULL)
/* The most processes that a system event names. */
#define LIMIT_ENDED_PROCESSES 16
#define LIMIT_ENDED_PROCESS_BYTES 200
