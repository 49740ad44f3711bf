#include "common/base/file.h"
#include "common/base/log.h"
#include "nodeagent/host/pooled.h"
#include "nodeagent/network/network_internal.h"
#include "nodeagent/wire/launch.h"

#define TEND_MS 500
#define TENDED_AT_ONCE 16
#define REFRESH_TIMEOUT_MS 250

static void attachment_clear(void *arg)
{
    Attachment *attachment = arg;
    sandbox_release(attachment->sandbox);
    arena_free(attachment->arena);
    arena_free(attachment->grant_arena);
}

static void attachment_release(Attachment *attachment)
{
    g_rc_box_release_full(attachment, attachment_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attachment, attachment_release)

static Attachment *find(const Network *network, const char *id)
{
    Attachment *attachment = g_hash_table_lookup(network->by_id, id);
    return attachment ? g_rc_box_acquire(attachment) : NULL;
}

gboolean network_attach(Network *network, Sandbox *sandbox, const Stored__Assignment *assignment,
                        const char *folder, unsigned slot, GError **error)
{
    uint64_t cgroup = sandbox_kernel_id(sandbox);
    if (!cgroup)
        return TRUE;
    if (!programs_add_runner(network->programs, cgroup, assignment->id, slot, error))
        return FALSE;
    Arena *arena = arena_new();
    const Stored__Assignment *own = message_clone(arena, assignment);
    Attachment *attachment = g_rc_box_new(Attachment);
    *attachment = (Attachment){ .network = network,
                                .sandbox = sandbox_acquire(sandbox),
                                .arena = arena,
                                .grant_arena = arena_new(),
                                .guest = WIRE__GUEST__INIT,
                                .folder = arena_strdup(arena, folder),
                                .slot = slot };
    Wire__Guest *guest = &attachment->guest;
    guest->cgroup = cgroup;
    guest->instance = message_new(arena, &cluster__instance__descriptor);
    guest->instance->tenant = own->tenant;
    guest->instance->name = own->name;
    guest->instance->id = own->id;
    guest->instance->epoch = own->epoch;
    guest->owner = own->owner;
    guest->credentials = own->spec->credentials;
    guest->n_credentials = own->spec->n_credentials;
    accounting_resume(attachment);
    network->tend_at = 0;
    g_assert(!g_hash_table_contains(network->by_id, own->id));
    g_hash_table_insert(network->by_id, own->id, attachment);
    g_hash_table_insert(network->by_cgroup, &guest->cgroup, attachment);
    return TRUE;
}

/* Returns FALSE if the attachment has a newer grant. */
static gboolean take_grant(Attachment *attachment, const Cluster__Grant *grant)
{
    const Cluster__Grant *old = attachment->guest.grant;
    if (old && old->egress_version > grant->egress_version)
        return FALSE;
    arena_free(attachment->grant_arena);
    attachment->grant_arena = arena_new();
    attachment->guest.grant = message_clone(attachment->grant_arena, grant);
    if (grant->credentials)
        attachment->guest.n_credentials = 0; /* Both lists may not fit one packet. */
    attachment->is_granted = FALSE;
    attachment->network->tend_at = 0;
    attachment->renew_at = *grant->run_token ? 0 : FOREVER;
    return TRUE;
}

/* The sandbox sees the folder, and so each new file. */
static gboolean write_token(Attachment *attachment, const Cluster__Grant *grant, GError **error)
{
    if (!*grant->run_token)
        return TRUE;
    g_autofree char *folder = g_build_filename(attachment->folder, TOKEN_FOLDER, NULL),
                    *path = g_build_filename(folder, TOKEN_FILE, NULL);
    /* A sandbox that has started with no credential has no such folder. */
    if (!pooled_folder_make(folder, 0755, error) ||
        !pooled_replace_quickly(path, binary_from_string(grant->run_token), 0644, error))
        return FALSE;
    attachment->renew_at = deadline_in((int64_t)grant->run_token_ms / 2);
    return TRUE;
}

/* Without a bridge no traffic leaves, and the next bridge is told of every sandbox. */
static gboolean tell_bridge(Attachment *attachment, GError **error)
{
    Network *network = attachment->network;
    g_autoptr(Channel) bridge = network->bridge ? channel_acquire(network->bridge) : NULL;
    g_auto(Descriptors) fds = { 0 };
    if (!bridge || (attachment->is_hosted && attachment->is_granted))
        return TRUE;
    if (!attachment->is_hosted && !netns_setup(network, attachment->sandbox, attachment->slot, &fds, error))
        return FALSE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    gboolean ok = bridge == network->bridge &&
                  bridge_ask(network, PACKET(GUEST, guest, &attachment->guest), &fds, arena, &cause);
    if (bridge == network->bridge) {
        attachment->is_hosted = ok || (attachment->is_hosted && !error_is(cause, ERR_NOT_FOUND));
        attachment->is_granted = ok;
    }
    return !cause || error_is(cause, ERR_UNAVAILABLE) || fail_with(error, cause);
}

static gboolean apply_grant(Attachment *attachment, const Cluster__Grant *grant, GError **error)
{
    g_autoptr(Held) held = lock_take(&attachment->lock);
    if (attachment->has_ended)
        return TRUE;
    /* The rules come first, since the disk may be slow, or have no room for the token. */
    gboolean is_new = grant && take_grant(attachment, grant);
    return tell_bridge(attachment, error) && (!is_new || write_token(attachment, grant, error));
}

static gboolean renew(Attachment *attachment, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    const Cluster__Grant *grant = rpc_call(attachment->network->uplink, "GetGrant",
                                           attachment->guest.instance, UPLINK_TIMEOUT_MS, arena, &cause);
    return grant ? apply_grant(attachment, grant, error)
                 : error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

gboolean network_grant(Network *network, const char *id, const Cluster__Grant *grant, GError **error)
{
    g_autoptr(Attachment) attachment = find(network, id);
    return !attachment || (grant ? apply_grant(attachment, grant, error) : renew(attachment, error));
}

typedef struct {
    Network *network;
    GPtrArray *ids;
    int64_t deadline_ms;
} Refresh;

static gboolean refresh_one(void *arg, size_t index, GError **error)
{
    const Refresh *refresh = arg;
    return network_grant(refresh->network, refresh->ids->pdata[index], NULL, error);
}

static void run_refresh(void *arg)
{
    g_autofree Refresh *refresh = arg;
    g_autoptr(GPtrArray) ids = refresh->ids;
    g_autoptr(GError) error = NULL;
    if (parallel_for(ids->len, TENDED_AT_ONCE, refresh_one, refresh, &error))
        bridge_set_deadline(refresh->network, refresh->deadline_ms);
    else
        log_warning("fetch changed egress rules: %s", error->message);
    refresh->network->is_refreshing = FALSE;
    cond_broadcast(&refresh->network->refreshed);
}

/* The node's own lease does not wait for this: trouble here may cost the network, but freezes no runner. */
void network_extend(Network *network, int64_t boot_ms, Cluster__Instance *const *outdated, size_t count)
{
    if (!count)
        bridge_set_deadline(network, boot_ms);
    if (!count || network->is_refreshing)
        return;
    Refresh refresh = { .network = network,
                        .ids = g_ptr_array_new_with_free_func(g_free),
                        .deadline_ms = boot_ms };
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(refresh.ids, g_strdup(outdated[i]->id));
    network->is_refreshing = TRUE;
    coro_spawn(run_refresh, g_memdup2(&refresh, sizeof refresh));
    cond_wait(&network->refreshed, deadline_in(REFRESH_TIMEOUT_MS));
}

uint64_t network_egress_version(const Network *network, const char *id)
{
    const Attachment *attachment = g_hash_table_lookup(network->by_id, id);
    return attachment && attachment->guest.grant ? attachment->guest.grant->egress_version : 0;
}

void network_note_frozen(Network *network, const char *id, gboolean is_frozen)
{
    Attachment *attachment = g_hash_table_lookup(network->by_id, id);
    if (attachment) {
        attachment->is_frozen = is_frozen;
        attachment->is_at_rest = FALSE;
    }
}

/* Without a bridge, a sandbox has no connections. */
int64_t network_quiet_ms(Network *network, const char *id)
{
    g_autoptr(Arena) arena = arena_new();
    const Attachment *attachment = g_hash_table_lookup(network->by_id, id);
    g_autoptr(GError) ignored = NULL;
    const Wire__Packet *answer =
        attachment
            ? bridge_ask(network, PACKET(ACTIVITY, activity, attachment->guest.cgroup), NULL, arena, &ignored)
            : NULL;
    return answer && answer->body_case == BODY(QUIET_MS) ? answer->quiet_ms : INT64_MAX;
}

static void detach(Attachment *attachment)
{
    Network *network = attachment->network;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Held) held = lock_take(&attachment->lock);
    attachment->has_ended = TRUE;
    accounting_flush_counters(attachment);
    g_hash_table_remove(network->by_id, attachment->guest.instance->id);
    g_hash_table_remove(network->by_cgroup, &attachment->guest.cgroup);
    g_autoptr(GError) ignored = NULL;
    bridge_ask(network, PACKET(PART, part, attachment->guest.cgroup), NULL, arena, &ignored);
}

void network_detach(Network *network, const Sandbox *sandbox, const char *id)
{
    g_autoptr(Attachment) attachment = g_hash_table_lookup(network->by_id, id); /* The table's reference. */
    if (attachment)
        detach(attachment);
    programs_remove_runner(network->programs, sandbox_kernel_id(sandbox));
}

static gboolean tend(void *due, size_t index, GError **unused)
{
    Attachment *attachment = g_ptr_array_index((GPtrArray *)due, index);
    g_autoptr(GError) error = NULL;
    if (attachment->guest.grant)
        apply_grant(attachment, NULL, &error);
    if (!error && deadline_passed(attachment->renew_at))
        renew(attachment, &error);
    if (error && !attachment->has_failed)
        log_runner(warning, attachment->guest.instance->name, "connect: %s", error->message);
    attachment->has_failed = error != NULL;
    return TRUE;
}

void attachments_tend(void *arg)
{
    Network *network = arg;
    for (;; cond_wait(&network->needs_tending, deadline_in(TEND_MS))) {
        if (!deadline_passed(network->tend_at))
            continue;
        network->tend_at = FOREVER;
        g_autoptr(GPtrArray) due = g_ptr_array_new_with_free_func((GDestroyNotify)attachment_release);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, network->by_id);
        for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
            const Attachment *attachment = value;
            int64_t due_at = attachment->is_granted ? attachment->renew_at : 0;
            network->tend_at = MIN(network->tend_at, due_at);
            if (deadline_passed(due_at))
                g_ptr_array_add(due, g_rc_box_acquire(value));
        }
        g_autoptr(GError) ignored = NULL;
        parallel_for(due->len, TENDED_AT_ONCE, tend, due, &ignored);
    }
}
