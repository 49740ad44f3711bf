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

/* In the parent, as the host's root. The first moves it to a private stage, where the second builds NEW_ROOT.
 */
void mounts_enter_stage(const char *stage);
void mounts_build(int volume, char *const *arguments, int user_namespace, uid_t first_id);
/* Before that: unless the volume has the changes to this image, it resets all but those to home folders. */
void rebase_volume(int volume, char *const *arguments);
/* In a run of its own, while the sandbox is frozen. */
void mounts_switch_code(const char *code);

/* In the child. The first needs no mounts; the second ends in torpor-init. */
void confine_prepare(int v1_count);
_Noreturn void confine_and_run(bool has_code);
