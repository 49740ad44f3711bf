/* One isolated group of processes. Only this module knows that it is made of cgroups and namespaces.
 *
 * A handle names a sandbox whether or not that runs, so the same handle serves before a launch, after a kill,
 * and for a sandbox that an earlier agent started. */
#pragma once
#include "common/loop/loop.h"
#include "nodeagent/disk/disk.h"
#include "nodeagent/sandbox/host.h"

typedef struct Sandbox Sandbox;

/* `id` is unique on this node. The handle is counted, and releasing it ends no process. */
Sandbox *sandbox_new(const Host *host, const char *id);
Sandbox *sandbox_acquire(Sandbox *sandbox);
void sandbox_release(Sandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sandbox, sandbox_release)

/* The part of the sandbox in which the template's services run. It can be frozen, killed and measured apart
 * from the rest, and has a note of its own. It lasts as long as the handle. */
const Sandbox *sandbox_services(const Sandbox *sandbox);

/* Yields. Starts the sandbox's init, whose control socket is made in `folder`. If *disk is NULL, the disk in
 * that folder is attached meanwhile. Even after a failure, the sandbox must be killed and removed. */
gboolean sandbox_launch(const Sandbox *sandbox, const Stored__Assignment *assignment, const char *folder,
                        Disk **disk, GError **error);
/* Yields. Replaces the code of a sandbox whose processes are frozen. */
gboolean sandbox_switch_code(const Sandbox *sandbox, const Stored__Assignment *assignment, GError **error);
/* Yields. Runs `func` on a thread of the pool that sees the sandbox's network. */
gboolean sandbox_run_in_network(const Sandbox *sandbox, BlockingFunc func, void *arg, GError **error);

/* ---- Freezing and ending. Each succeeds if the sandbox does not exist, and none can be cancelled. */

/* Never yields. Begins to freeze the processes, or thaws them. */
gboolean sandbox_set_frozen(const Sandbox *sandbox, gboolean frozen, GError **error);
/* Yields until every process is frozen. */
gboolean sandbox_await_frozen(const Sandbox *sandbox, GError **error);
/* Yields until every process has ended. The statistics can still be read afterwards. */
gboolean sandbox_kill(const Sandbox *sandbox, GError **error);
/* Never yields. Removes what is left of a sandbox that has been killed. */
gboolean sandbox_remove(const Sandbox *sandbox, GError **error);

/* ---- Statistics. None yields, and each is zero if the sandbox does not exist. */

/* The number by which eBPF programs know the sandbox. Each launch gets a new one. */
uint64_t sandbox_kernel_id(const Sandbox *sandbox);
uint64_t sandbox_cpu_us(const Sandbox *sandbox);
uint64_t sandbox_memory_bytes(const Sandbox *sandbox);
uint64_t sandbox_out_of_memory_kills(const Sandbox *sandbox);
uint32_t sandbox_pids(const Sandbox *sandbox);
/* What the sandbox has written that has not reached its disk yet. */
uint64_t sandbox_unwritten_bytes(const Sandbox *sandbox);

/* Stores a few bytes that outlive the agent, and end with the sandbox. */
void sandbox_write_note(const Sandbox *sandbox, const void *data, size_t size);
/* Reads those bytes. `data` is left as it is if there are none. */
void sandbox_read_note(const Sandbox *sandbox, void *data, size_t size);
