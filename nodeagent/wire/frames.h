/* What the agent and torpor-init say to each other, on stream connections to the sandbox's control socket. A
 * connection starts with one request. Sandboxes outlive an upgrade of the agent, so a frame is never changed:
 * add a new type, which an older init answers with WIRE_REFUSED. */
#pragma once
#include <stdint.h>

#define WIRE_LIMIT_BYTES (4U << 20)
#define WIRE_STATE_BYTES 128
/* Of what runner processes print: how much comes with an exit, and how much init keeps. */
#define WIRE_OUTPUT_BYTES 4096
#define WIRE_KEPT_OUTPUT_BYTES (256U << 10)
/* How much a runner process may leave unread. */
#define WIRE_UNREAD_MIB 8
#define WIRE_CODE_VARIABLE "TORPOR_CODE"
#define WIRE_RUNNER_SOCKET "/run/torpor/runner.sock"

/* What torpor-init is started with. */
#define WIRE_CONTROL_FD 3

typedef struct {
    uint32_t type, size; /* Of the body that follows. */
} WireHeader;

typedef enum {
    /* Requests. */
    WIRE_RUN_COMMAND = 1, /* WireRun. */
    WIRE_RUN_RUNNER,      /* WireRun. The previous runner process is killed. */
    WIRE_ATTACH_RUNNER,   /* Answered by WIRE_ATTACHED, and then by all bytes that have not been released. */
    WIRE_KILL,            /* WireKill. It has no answer. */
    /* To a command. */
    WIRE_STDIN,
    WIRE_STDIN_END,
    /* To the runner process. */
    WIRE_REPLAY, /* Lines. It waits until the process has read most of the earlier ones. */
    WIRE_UPDATE, /* WireUpdate, then lines. */
    /* From init. */
    WIRE_REFUSED,  /* Text. */
    WIRE_STARTED,  /* The pid, as an int32_t. */
    WIRE_ATTACHED, /* WireState. */
    WIRE_STDOUT,
    WIRE_STDERR,
    WIRE_LINES, /* Bytes from the runner's socket. */
    WIRE_EXIT,  /* WireExit. */
    /* More requests. */
    WIRE_RUN_PURGE,   /* As WIRE_RUN_COMMAND, but the arguments are folders for the process to empty. */
    WIRE_READ_OUTPUT, /* Answered by WIRE_STDOUT frames and WIRE_EXIT. */
} WireType;

/* Followed by the arguments and then the environment, each ended by a NUL. */
typedef struct {
    uint64_t timeout_ms; /* Zero for none. */
    uint32_t argument_count, variable_count;
} WireRun;

/* Kills a process group. */
typedef struct {
    int32_t pid; /* Zero for the runner process. */
    uint32_t delay_ms;
} WireKill;

/* Opaque to init, which keeps it for the next agent. */
typedef struct {
    uint32_t size;
    uint8_t data[WIRE_STATE_BYTES];
} WireState;

/* Takes effect as a whole or not at all, so the state always fits what was sent and released. */
typedef struct {
    uint32_t release_bytes;
    WireState state;
} WireUpdate;

typedef enum {
    WIRE_NOT_KILLED,
    WIRE_KILLED_ON_REQUEST,
    WIRE_KILLED_AT_TIMEOUT,
    WIRE_KILLED_FOR_HANGING_UP,
    WIRE_KILLED_FOR_NOT_READING,
} WireKillReason;

/* For the runner process, the end of its output follows. */
typedef struct {
    int32_t wait_status;
    uint32_t kill_reason;
} WireExit;
