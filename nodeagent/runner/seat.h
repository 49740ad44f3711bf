/* Where a runner process sits: what its sessions, one after another, have in common. */
#pragma once
#include "common/loop/sync.h"
#include "common/rpc/rpc.h"
#include "nodeagent/host/cgroup.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

typedef struct {
    RpcChannel *uplink;
    const Stored__Assignment *assignment;
    Cluster__Instance *instance;
    const char *folder;
    const Cgroups *cgroups;
    int64_t grace_ms;
    void *owner;
    /* Tells the owner of activity, for which it thaws the sandbox. Never yields. */
    void (*stir)(void *owner);
    /* Like seat_call() of Commit, but together with a snapshot of the disk. */
    Cluster__CommitResponse *(*commit_with_disk)(void *owner, Cluster__CommitRequest *request, Arena *arena,
                                                 GError **error);
    /* For a commit that ends a turn: with a snapshot if the turn has changed the disk. */
    Cluster__CommitResponse *(*commit_turn)(void *owner, Cluster__CommitRequest *request, Arena *arena,
                                            GError **error);
    /* The process has an input or holds the runner awake; its commits are under way. */
    gboolean has_work, is_committing;
    /* What that work is. */
    gboolean input_waits, input_in_hand, is_held;
    /* The owner keeps new inputs back until then. */
    int64_t closed_until;
    /* The owner sets the first, and a session answers with the second. */
    gboolean suspending, suspended;
    Cond changed;
} Seat;

/* Yields. A unary call of the Uplink, repeated until a scheduler gives a final answer or this is cancelled.
 */
void *seat_call(const Seat *seat, const char *method, const void *request, Arena *arena, GError **error);
/* Yields between the attempts of such a call. *delay_ms starts at zero. FALSE if cancelled. */
gboolean seat_back_off(int64_t *delay_ms);
