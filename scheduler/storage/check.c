/* The garbage collector may run meanwhile, so what fails is damage only if it is still needed afterwards. */
#include "scheduler/storage/check.h"

#include "scheduler/mailbox/mailbox.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/storage/family.h"
#include "snapshot/snapshot.h"

typedef struct {
    SchedulerContext *context;
    const Vault *vault;
    CheckedFunc report;
    void *arg;
    Api__CheckStoreResponse tally;
    char *id; /* Of the last family. */
    const Family *family;
} Check;

static gboolean report_damage(Check *check, const Stored__Runner *runner, uint64_t snapshot,
                              const GError *cause, GError **error)
{
    Api__Damage damage = API__DAMAGE__INIT;
    damage.runner = runner->name;
    damage.snapshot = snapshot;
    damage.problem = cause->message;
    Api__CheckStoreResponse response = check->tally;
    response.damage = (Api__Damage *[]){ &damage };
    response.n_damage = 1;
    return check->report(check->arg, &response, error);
}

/* NULL with no error if that was no damage. */
static Family *read_again(const Check *check, const GError *cause, GError **error)
{
    if (cause && !error_is(cause, ERR_DAMAGED))
        g_propagate_error(error, g_error_copy(cause));
    return error_is(cause, ERR_DAMAGED) ? family_read(check->context, check->vault->tenant, check->id, error)
                                        : NULL;
}

static gboolean check_snapshot(Check *check, const Root *root, GHashTable *sound, GError **error)
{
    g_autoptr(GError) cause = NULL;
    check->tally.snapshots++;
    snapshot_verify(check->vault, root->snapshot->ref, sound, &check->tally.chunks, &cause);
    g_autoptr(Family) now = read_again(check, cause, error);
    for (guint i = 0; now && i < now->roots->len; i++)
        if (snapshot_is(g_array_index(now->roots, Root, i).snapshot->ref, root->snapshot->ref))
            return report_damage(check, root->runner, root->snapshot->id, cause, error);
    return !*error;
}

static gboolean check_segment(void *arg, const EtcdPair *pair, GError **error)
{
    Check *check = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    const char *writer = path_part(pair->key, KEYS_SEGMENTS, 2, arena);
    const Stored__Segment *segment = etcd_decode(pair, &stored__segment__descriptor, arena, error);
    const Stored__Runner *runner =
        segment ? family_find_reader(check->family, writer, segment->first_seq) : NULL;
    if (!runner)
        return segment != NULL;
    check->tally.segments++;
    if (!log_load_segment(check->context, runner, segment, arena, &cause) &&
        !etcd_get(check->context->etcd, pair->key, &stored__segment__descriptor, arena, error))
        return !*error; /* It has been merged into a later one. */
    g_autoptr(Family) now = read_again(check, cause, error);
    const Stored__Runner *reader = now ? family_find_reader(now, writer, segment->first_seq) : NULL;
    return reader ? report_damage(check, reader, 0, cause, error) : !*error;
}

static gboolean check_family(void *arg, const EtcdPair *member, GError **error)
{
    Check *check = arg;
    g_autoptr(Arena) arena = arena_new();
    const char *tenant = check->vault->tenant, *id = path_part(member->key, KEYS_MEMBERS, 1, arena);
    if (g_strcmp0(id, check->id) == 0)
        return TRUE;
    g_free(check->id);
    check->id = g_strdup(id);
    g_autoptr(Family) family = family_read(check->context, tenant, id, error);
    g_autoptr(GHashTable) sound =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    check->family = family;
    for (guint i = 0; family && i < family->roots->len; i++)
        if (!check_snapshot(check, &g_array_index(family->roots, Root, i), sound, error))
            return FALSE;
    return family &&
           etcd_scan(check->context->etcd, key_in_family(arena, KEYS_SEGMENTS, tenant, id, ""), NULL,
                     check_segment, check, error) &&
           check->report(check->arg, &check->tally, error);
}

gboolean store_check_tenant(SchedulerContext *context, const char *tenant, CheckedFunc report, void *arg,
                            GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Check check = { .context = context,
                    .vault = vaults_get(context->vaults, tenant, error),
                    .report = report,
                    .arg = arg,
                    .tally = API__CHECK_STORE_RESPONSE__INIT };
    gboolean ok = check.vault && etcd_scan(context->etcd, key_named(arena, KEYS_MEMBERS, tenant, ""), NULL,
                                           check_family, &check, error);
    g_free(check.id);
    return ok;
}
