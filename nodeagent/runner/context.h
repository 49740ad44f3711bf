/* What the sessions of one runner process, one after another, share with the agent that supervises them. */
#pragma once
#include "common/loop/sync.h"
#include "common/rpc/rpc.h"
#include "nodeagent/runner/uplink.h"
#include "nodeagent/sandbox/sandbox.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

typedef struct {
    RpcChannel *uplink;
    const Stored__Assignment *assignment;
    Cluster__Instance *instance;
    const char *folder;
    const Sandbox *sandbox;
    int64_t grace_ms;
    void *owner;
    /* Tells the owner of activity, for which it thaws the sandbox. Never yields. */
    void (*note_activity)(void *owner);
    /* Like uplink_call() of Commit, but together with a snapshot of the disk. */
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
    /* The owner sets `suspending`, and a session answers with `suspended`. */
    gboolean suspending, suspended;
    Cond changed;
} SessionContext;
