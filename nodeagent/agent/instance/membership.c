#include "nodeagent/agent/instance/membership.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/record_file.h"
#include "common/identity/identity.h"
#include "nodeagent/agent/instance/instance.h"

#define IDENTITY_FILE "identity"
#define RETRY_LIMIT_MS 30000

typedef struct Membership {
    char *path;
    Stored__Identity *identity; /* Or NULL. */
    Arena *arena;               /* It holds the identity. */
    gboolean is_saved, is_saving, is_checking, store_has_passed;
} Membership;

gboolean membership_load(Node *node, GError **error)
{
    Membership *membership = node->membership = g_new0(Membership, 1);
    membership->path = g_build_filename(node->config->state_dir, IDENTITY_FILE, NULL);
    membership->arena = arena_new();
    membership->is_saved = TRUE;
    g_autoptr(GError) cause = NULL;
    membership->identity =
        record_load(membership->arena, &stored__identity__descriptor, membership->path, &cause);
    return !cause || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

Stored__Identity *membership_identity(const Node *node)
{
    return node->membership->identity;
}

G_GNUC_NORETURN static void stop_agent(Node *node, const char *reason)
{
    node->fenced = TRUE;
    instances_apply_freeze(node);
    log_error("%s", reason);
    loop_exit(EXIT_FAILURE);
}

gboolean membership_check_store(Node *node, GError **error)
{
    Membership *membership = node->membership;
    /* Until a scheduler has written the cluster's identity to the store, there is nothing to compare. */
    if (membership->store_has_passed || !membership->identity || !membership->identity->is_in_store)
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    const char *id = arena_strdup(arena, membership->identity->id);
    StoreIdentities found;
    if (!identity_read_store(node->store, id, &found, arena, error))
        return FALSE;
    if (!found.own && !identity_fail_for_store("this node", id, &found, error))
        stop_agent(node, (*error)->message);
    membership->store_has_passed = TRUE;
    return TRUE;
}

static void check_store_early(void *node)
{
    for (int64_t delay_ms = 1000;; coro_back_off(&delay_ms, RETRY_LIMIT_MS)) {
        g_autoptr(GError) outage = NULL;
        if (membership_check_store(node, &outage))
            return;
    }
}

typedef struct {
    const char *path;
    const Stored__Identity *identity;
} Saving;

static gboolean save(void *arg, GError **error)
{
    const Saving *saving = arg;
    return record_save(saving->path, saving->identity, error);
}

/* A failure is left to the next heartbeat, and the node's health reports its cause. */
static void keep_saving(void *arg)
{
    Membership *membership = arg;
    while (!membership->is_saved) {
        g_autoptr(Arena) arena = arena_new();
        membership->is_saved = TRUE;
        g_autoptr(GError) ignored = NULL;
        if (!loop_offload(save, &(Saving){ membership->path, message_clone(arena, membership->identity) },
                          &ignored)) {
            membership->is_saved = FALSE;
            break;
        }
    }
    membership->is_saving = FALSE;
}

void membership_note(Node *node, const Stored__Identity *identity)
{
    Membership *membership = node->membership;
    if (!identity)
        return;
    if (membership->identity && !g_str_equal(membership->identity->id, identity->id))
        stop_agent(node, g_strdup_printf(
                             "this node belongs to cluster %s, but its schedulers serve cluster %s. Check "
                             "`schedulers` in the config. To move the node to that cluster, delete %s: "
                             "the disks of its runners are then set aside",
                             membership->identity->id, identity->id, membership->path));
    if (message_differs(membership->identity, identity)) {
        arena_free(membership->arena);
        membership->arena = arena_new();
        membership->identity = message_clone(membership->arena, identity);
        membership->is_saved = FALSE;
    }
    if (!membership->is_saved && !membership->is_saving) {
        membership->is_saving = TRUE;
        coro_spawn(keep_saving, membership);
    }
    if (identity->is_in_store && !membership->is_checking) {
        membership->is_checking = TRUE;
        coro_spawn(check_store_early, node);
    }
}
