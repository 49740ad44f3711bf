/* How the agent runs torpor-launch, which builds a sandbox, starts torpor-init in it, and exits. */
#pragma once

/* The sandbox's ids from 0 stand for this many of the host's, from LAUNCH_ARG_FIRST_ID. */
#define LAUNCH_IDS 65536

enum {
    LAUNCH_ARG_STAGE = 1, /* An empty folder. */
    LAUNCH_ARG_IMAGE,
    LAUNCH_ARG_CODE, /* Or empty. */
    LAUNCH_ARG_FIRST_ID,
    LAUNCH_ARG_V1_COUNT,
    LAUNCH_ARG_COUNT,
};

enum {
    LAUNCH_FD_CONTROL = 3, /* Listening. */
    LAUNCH_FD_INIT,        /* The program. */
    LAUNCH_FD_SECCOMP,     /* The compiled filter. */
    LAUNCH_FD_VOLUME,      /* A mount that is attached nowhere. */
    LAUNCH_FD_CGROUP,      /* The folder in the unified hierarchy. */
    LAUNCH_FD_V1_TASKS,    /* The first of the `tasks` files in the other hierarchies. */
};

/* The folders at the top of every volume: a stored format. */
#define VOLUME_ROOT_UPPER "root-upper"
#define VOLUME_ROOT_WORK "root-work"
#define VOLUME_USR_UPPER "usr-upper"
#define VOLUME_USR_WORK "usr-work"
#define VOLUME_WORKSPACE "workspace"

#define SANDBOX_HOSTNAME "runner"
