/* torpor-launch has one thread and only libc, so it can clone and change its credentials freely. Any failure
 * ends it with a line on stderr; the kernel undoes its mounts. */
#pragma once
#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/types.h>

#include "nodeagent/wire/launch.h"

/* Where the sandbox's root is put together, relative to the working folder. */
#define NEW_ROOT "root"
#define STAGED_CODE "code"

#define must(result, ...) ((result) < 0 ? err(EXIT_FAILURE, __VA_ARGS__) : (void)0)

/* Moves the parent, which is the host's root, to a private mount namespace with an empty stage. */
void mounts_enter_stage(const char *stage);
/* Builds NEW_ROOT on that stage. */
void mounts_build(int disk, char *const *arguments, int user_namespace, uid_t first_id);
/* Before that: unless the disk has the changes to this image, it resets all but those to home folders. */
void rebase_disk(int disk, char *const *arguments);
/* Lists on the disk what rebase_disk() has reset, if there is room for that. */
void rebase_write_report(int disk);
/* Frees what the disk keeps for a launch, if the disk is nearly full or the reserve is not whole. Returns
 * whether reserve_restore() must be called once the mounts are built. */
bool reserve_release(int disk);
void reserve_restore(int disk);
unsigned long reserve_free_inodes(int disk);
/* Removes the work folder of an overlay that is not mounted, with all that is in it. */
void reserve_remove_work_folder(int disk, const char *name);
/* Notes on the disk that a sandbox starts on it, and returns the number of that life. */
uint64_t pids_count_life(int disk, uint64_t epoch);
/* In a run of its own, while the sandbox is frozen. */
void mounts_switch_code(const char *code);

/* In the child: the part of its confinement that needs no mounts. */
void confine_prepare(int v1_count);
/* In the child: completes its confinement, and becomes torpor-init. */
_Noreturn void confine_and_run(char *const *arguments, uint64_t life);

/* In the child, while its working folder has its own `proc` and that can still be written. */
/* Chooses where the sandbox's process ids begin. */
void pids_begin_life(uint64_t life);
unsigned long sysctl_read(const char *name);
/* A setting that the kernel was built without is passed over. */
void sysctl_write(const char *name, unsigned long value);
