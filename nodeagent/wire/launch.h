/* How the agent runs torpor-launch, which builds a sandbox, starts torpor-init in it, and exits. */
#pragma once
#include <stdint.h>
#include <sys/socket.h>

/* The sandbox's ids from 0 stand for this many of the host's, from the first id that the agent names. */
#define LAUNCH_IDS 65536

enum {
    LAUNCH_ARG_STAGE = 1, /* An empty folder. */
    LAUNCH_ARG_IMAGE,
    LAUNCH_ARG_DIGEST, /* Of the image. Empty for `host`, whose /usr is the node's. */
    LAUNCH_ARG_USER,   /* Whom the runner runs as. */
    LAUNCH_ARG_CODE,   /* Or empty. */
    LAUNCH_ARG_TRUST,
    LAUNCH_ARG_TOKEN, /* Or empty. */
    LAUNCH_ARG_V1_COUNT,
    LAUNCH_ARG_MEMORY_BYTES,
    LAUNCH_ARG_READ_ONLY, /* Empty for no. */
    LAUNCH_ARG_COUNT,
};

enum {
    LAUNCH_FD_CONTROL = 3, /* Listening. */
    LAUNCH_FD_SERVICES,    /* See WIRE_SERVICES_FD. */
    LAUNCH_FD_INIT,        /* The program. */
    LAUNCH_FD_SECCOMP,     /* The compiled filter. */
    LAUNCH_FD_AGENT,       /* A socket: see LaunchDisk. */
    LAUNCH_FD_CGROUP,      /* The folder in the unified hierarchy. */
    LAUNCH_FD_V1_TASKS,    /* The first of the `tasks` files in the other hierarchies. */
};

/* With a folder of code as its only argument, and these, it puts that in place of a sandbox's code. */
enum {
    SWITCH_FD_USER_NAMESPACE = 3,
    SWITCH_FD_MOUNT_NAMESPACE,
};

/* The launcher starts while the agent mounts the disk. Then it gets this message, with a mount
 * that is attached nowhere, and answers with one byte once init runs. */
typedef struct {
    uint32_t first_id;
    uint64_t epoch;
} LaunchDisk;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} LaunchRights;

/* What is at the top of every disk: a stored format. */
#define DISK_ROOT_UPPER "root-upper"
#define DISK_ROOT_WORK "root-work"
#define DISK_USR_UPPER "usr-upper"
#define DISK_USR_WORK "usr-work"
#define DISK_WORKSPACE "workspace"
/* This many empty files, with numbers from 0 after the name, keep inodes for a launch. Any may be missing,
 * and so may the work folders, and DISK_USR_UPPER if it is empty. */
#define DISK_SPARE_FILE "spare-"
#define DISK_SPARE_FILES 32
/* An attribute of the top folder: a decimal number that grows with each launch. */
#define DISK_LIFE_ATTRIBUTE "trusted.torpor.life"
/* A link whose target is the digest of the image that the upper layers belong to. For `host` there is none.
 */
#define DISK_IMAGE "image"
/* What the last change of image has reset: the number, and then paths that each follow one of two letters.
 * A NUL ends each. */
#define DISK_RESETS "resets"
#define RESET_CHANGED 'c'
#define RESET_DELETED 'd'
#define RESETS_LISTED 10000
#define RESETS_BYTES (2 << 20)

#define SANDBOX_HOSTNAME "runner"
#define SANDBOX_CODE "/opt/runner"

/* Folders that the agent writes and a sandbox reads. The first has all the roots that it is to trust, and
 * those of them that its image lacks. */
#define SANDBOX_TRUST "/run/trust"
#define TRUST_BUNDLE "bundle.pem"
#define TRUST_EXTRA "extra.pem"
#define SYSTEM_ROOTS "/etc/ssl/certs/ca-certificates.crt"
#define SANDBOX_TOKEN "/run/token"
#define TOKEN_FOLDER "token" /* In the runner's. */
#define TOKEN_FILE "jwt"
