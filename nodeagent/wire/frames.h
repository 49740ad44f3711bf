/* What the agent and torpor-init say to each other, on stream connections to the sandbox's control socket. A
 * connection starts with one request. Sandboxes outlive an upgrade of the agent, so a frame is never changed:
 * add a new type, which an older init answers with WIRE_REFUSED. */
#pragma once
#include <stdint.h>
#include <sys/wait.h>

#define WIRE_LIMIT_BYTES (4U << 20)
#define WIRE_STATE_BYTES 128
/* How much of a runner process's output comes with its exit, and how much init keeps. */
#define WIRE_OUTPUT_BYTES 4096
#define WIRE_KEPT_OUTPUT_BYTES (256U << 10)
/* How much a runner process may leave unread. */
#define WIRE_UNREAD_MIB 8
#define WIRE_CODE_VARIABLE "TORPOR_CODE"
#define WIRE_RUNNER_SOCKET "/run/torpor/runner.sock"

#define WIRE_WORKSPACE "/workspace"
/* The largest frame that may come from the sandbox. */
#define WIRE_ANSWER_BYTES (256U << 10)
#define WIRE_ID_BYTES 64
/* Commands that run at once, and detached ones that are remembered after their end. */
#define WIRE_RUNNING_COMMANDS 1024
#define WIRE_ENDED_COMMANDS 256
#define WIRE_TITLE_BYTES 1024

/* The descriptors that torpor-init is started with. A process joins the services' cgroup by writing to
 * WIRE_SERVICES_FD. */
#define WIRE_CONTROL_FD 3
#define WIRE_SERVICES_FD 4
/* The seccomp listener that hears the sandbox's calls of sync(). It is clear of the launcher's descriptors.
 */
#define WIRE_SYNC_FD 31

typedef struct {
    uint32_t type, size; /* `size` counts the body that follows. */
} WireHeader;

typedef enum {
    /* Requests. */
    WIRE_RUN_COMMAND = 1, /* WireRun. Answered by WIRE_STARTED, output and WIRE_EXIT. */
    WIRE_RUN_PURGE,       /* Like WIRE_RUN_COMMAND, but the arguments are folders to empty. */
    WIRE_ATTACH_COMMAND,  /* WireAttach. Answered likewise. */
    WIRE_SIGNAL_COMMAND,  /* WireSignal. Answered by WIRE_END, with a byte if it had ended. */
    WIRE_LIST_COMMANDS,   /* Answered by WIRE_COMMAND frames and WIRE_END. */
    WIRE_RUN_RUNNER,      /* WireRun. The previous runner process is killed. */
    WIRE_ATTACH_RUNNER,   /* Answered by WIRE_ATTACHED, and then by all bytes that have not been released. */
    WIRE_KILL_RUNNER,     /* A delay in milliseconds, as a uint32_t. It has no answer. */
    WIRE_READ_OUTPUT,     /* Answered by WIRE_STDOUT frames and WIRE_EXIT. */
    WIRE_FILES, /* WireFiles. Answered by WIRE_STARTED, any entries with their data, and WIRE_END. */
    /* To a command. */
    WIRE_STDIN,
    WIRE_STDIN_END,
    WIRE_RESIZE, /* WireSize. */
    /* To the runner process. */
    WIRE_REPLAY, /* Lines. It waits until the process has read most of the earlier ones. */
    WIRE_UPDATE, /* WireUpdate, then lines. */
    /* From init. */
    WIRE_REFUSED,  /* An errno as an int32_t, then text. */
    WIRE_STARTED,  /* WireStarted. */
    WIRE_ATTACHED, /* WireState. */
    WIRE_STDOUT,
    WIRE_STDERR,
    WIRE_LINES,   /* Bytes from the runner's socket. */
    WIRE_EXIT,    /* WireExit. */
    WIRE_COMMAND, /* WireCommand. */
    /* Either way. */
    WIRE_ENTRY, /* WireEntry. */
    WIRE_DATA,
    WIRE_END,
    /* Added since the first release. */
    /* A request, like WIRE_RUN_COMMAND. Its id is a service's, a dot and a generation. The new command takes
     * the place and the id of that service, unless that is of this generation already. */
    WIRE_RESTART_SERVICE,
    /* A request. It is answered by WIRE_FAILURE frames and WIRE_END, at once and after each change. */
    WIRE_WATCH_FAILURES,
    WIRE_FAILURE, /* WireFailure, from init. */
} WireType;

enum {
    WIRE_TERMINAL = 1 << 0,
    WIRE_DETACHED = 1 << 1,
    WIRE_SERVICE = 1 << 2, /* It is started again when it fails. Only the start is answered. */
    WIRE_NO_INPUT = 1 << 3,
    WIRE_OWN_USER = 1 << 4, /* The user is the runner's, who gets the workspace if root still has that. */
    /* For files. */
    WIRE_RECURSIVE = 1 << 5,
    WIRE_FOLLOW = 1 << 6,
    WIRE_PARENTS = 1 << 7,
    WIRE_PER_INPUT = 1 << 8, /* For the runner process: see per_input.h. */
};

typedef struct {
    uint16_t rows, columns;
} WireSize;

/* Followed by the user, the folder, the arguments and then the environment, each ended by a NUL. */
typedef struct {
    char id[WIRE_ID_BYTES]; /* A command that has none is not listed. */
    uint64_t timeout_ms;    /* Zero for none. */
    uint64_t mark;          /* Opaque to init, which gives it back with the exit. */
    uint32_t argument_count, variable_count;
    uint32_t flags;
    uint32_t spool_bytes; /* How much output init may keep, of all commands together. */
    WireSize size;
    uint32_t unused;
} WireRun;

#define WIRE_OLDEST UINT64_MAX

typedef struct {
    char id[WIRE_ID_BYTES];
    uint64_t offset;
} WireAttach;

typedef struct {
    uint64_t offset, flags;
} WireStarted;

typedef struct {
    char id[WIRE_ID_BYTES];
    int32_t signal; /* SIGKILL is for all that the command has started, and any other for its group. */
} WireSignal;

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
    uint64_t mark;
} WireExit;

/* How a process has ended, as a shell has it. */
static inline int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

/* Followed by the start of its arguments. */
typedef struct {
    char id[WIRE_ID_BYTES];
    int64_t start_time_us;
    uint64_t first_offset, end_offset;
    uint32_t flags, has_ended;
    WireExit exit;
} WireCommand;

#define WIRE_FAILURE_OUTPUT_BYTES 1024

/* A service that fails at every start. Followed by the end of what its last run has printed. */
typedef struct {
    char id[WIRE_ID_BYTES];
    uint32_t count; /* How often it has failed in a row. */
    int32_t wait_status;
} WireFailure;

typedef enum {
    WIRE_FILE_READ,
    WIRE_FILE_WRITE, /* After WIRE_STARTED, the agent sends entries with their data, and WIRE_END. */
    WIRE_FILE_STAT,
    WIRE_FILE_LIST,
    WIRE_FILE_MAKE_FOLDER,
    WIRE_FILE_RENAME,
    WIRE_FILE_REMOVE,
} WireFileJob;

/* Followed by the user and two paths, each ended by a NUL. The second path is a rename's new one, or a
 * write's name in a folder. */
typedef struct {
    uint32_t job, flags;
    uint64_t offset;
} WireFiles;

/* Followed by the path and the target, each ended by a NUL. The fields are those of a FileEntry. */
typedef struct {
    uint32_t kind, mode, uid, gid;
    uint64_t size_bytes;
    int64_t modify_time_ns;
} WireEntry;
