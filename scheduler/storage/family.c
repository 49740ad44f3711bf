#include "scheduler/storage/family.h"

#include "common/loop/sync.h"

#define PARALLEL_READS 16

typedef struct {
    const SchedulerContext *context;
    Family *family;
    int64_t revision;
    GPtrArray *members;
} Reading;

char *path_part(const char *path, const char *prefix, guint place, Arena *arena)
{
    g_auto(GStrv) parts = g_strsplit(path + strlen(prefix), "/", -1);
    return arena_strdup(arena, place < g_strv_length(parts) ? parts[place] : "");
}

static void add_root(Family *family, const Stored__Runner *runner, const Stored__Snapshot *snapshot)
{
    if (snapshot && snapshot->ref)
        g_array_append_val(family->roots, ((Root){ .runner = runner, .snapshot = snapshot }));
}

static gboolean note_member(void *arg, const EtcdPair *pair, GError **error)
{
    const Reading *reading = arg;
    g_ptr_array_add(reading->members,
                    etcd_decode(pair, &stored__index_entry__descriptor, reading->family->arena, error));
    return !*error;
}

static gboolean read_member(void *arg, size_t index, GError **error)
{
    const Reading *reading = arg;
    const Stored__IndexEntry *member = reading->members->pdata[index];
    g_autoptr(Arena) arena = arena_new();
    EtcdRange range = { .from = key_named(arena, KEYS_RUNNERS, member->tenant, member->name),
                        .revision = reading->revision };
    EtcdPage page;
    if (!etcd_read(reading->context->etcd, &range, 1, arena, &page, error))
        return FALSE;
    if (!page.count)
        return fail(error, ERR_DAMAGED, "%s is missing from etcd", range.from);
    Stored__Runner *runner =
        etcd_decode(page.pairs, &stored__runner__descriptor, reading->family->arena, error);
    if (!runner)
        return FALSE;
    g_hash_table_insert(reading->family->runners, runner->id, runner);
    add_root(reading->family, runner, runner->snapshot);
    return TRUE;
}

static gboolean read_snapshot(void *arg, const EtcdPair *pair, GError **error)
{
    Family *family = ((Reading *)arg)->family;
    const Stored__Runner *runner =
        g_hash_table_lookup(family->runners, path_part(pair->key, KEYS_SNAPSHOTS, 2, family->arena));
    if (!runner)
        return fail(error, ERR_DAMAGED, "%s belongs to no runner", pair->key);
    const Stored__Snapshot *snapshot = etcd_decode(pair, &stored__snapshot__descriptor, family->arena, error);
    if (snapshot && !(runner->snapshot && runner->snapshot->id == snapshot->id))
        add_root(family, runner, snapshot);
    return snapshot != NULL;
}

Family *family_read(const SchedulerContext *context, const char *tenant, const char *id, GError **error)
{
    g_autoptr(Family) family = g_new(Family, 1);
    *family = (Family){ .arena = arena_new(),
                        .runners = g_hash_table_new(g_str_hash, g_str_equal),
                        .roots = g_array_new(FALSE, FALSE, sizeof(Root)) };
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    Reading reading = { .context = context, .family = family, .revision = 0, .members = members };
    const char *member_keys = key_in_family(family->arena, KEYS_MEMBERS, tenant, id, ""),
               *snapshot_keys = key_in_family(family->arena, KEYS_SNAPSHOTS, tenant, id, "");
    gboolean ok = etcd_scan(context->etcd, member_keys, &reading.revision, note_member, &reading, error) &&
                  parallel_for(members->len, PARALLEL_READS, read_member, &reading, error) &&
                  etcd_scan(context->etcd, snapshot_keys, &reading.revision, read_snapshot, &reading, error);
    return ok ? g_steal_pointer(&family) : NULL;
}

void family_free(Family *family)
{
    g_array_unref(family->roots);
    g_hash_table_unref(family->runners);
    arena_free(family->arena);
    g_free(family);
}

const Stored__Runner *family_find_reader(const Family *family, const char *id, uint64_t seq)
{
    const Stored__Runner *own = g_hash_table_lookup(family->runners, id);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, family->runners);
    for (void *value; !own && g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Stored__Runner *runner = value;
        for (size_t i = 0; i < runner->n_ancestors; i++)
            if (seq <= runner->ancestors[i]->last_seq && g_str_equal(runner->ancestors[i]->id, id))
                return runner;
    }
    return own;
}
