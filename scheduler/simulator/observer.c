#include "scheduler/simulator/observer.h"

#include "common/base/log.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/nodes/drain.h"
#include "scheduler/simulator/services.h"

#define RECOVERED STORED__START_REASON__START_REASON_RECOVERED

/* A record as it last was in etcd. */
typedef struct {
    Arena *arena;
    void *record;
} Copy;

/* A runner's life, by its id. */
typedef struct {
    Copy copy;
    GPtrArray *inputs; /* Their data, from input 1. */
    GArray *log;       /* A digest of each event. */
    GArray *done_seqs; /* Where each input has ended. */
    uint64_t marked;   /* The last input whose runner's event is in the log. */
    uint64_t working_epoch;
    gboolean is_rolled_back; /* And its process has not committed since. */
} Life;

static struct {
    GHashTable *machines, *nodes, *lives;
    GHashTable *by_key; /* Lives, by their record's key. */
    GHashTable *sent;   /* The data of all inputs. */
    GHashTable *in_use; /* The objects of the runners' newest snapshots. */
} seen;

void observer_start(GHashTable *machines)
{
    seen.machines = machines;
    seen.nodes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    seen.lives = g_hash_table_new(g_str_hash, g_str_equal);
    seen.by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    seen.sent = g_hash_table_new(g_str_hash, g_str_equal);
    seen.in_use = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

Mark mark_read(Binary data)
{
    Mark mark;
    promise(data.len == sizeof mark, "an event of %zu bytes is not one that a runner has written", data.len);
    memcpy(&mark, data.data, sizeof mark);
    return mark;
}

static Copy copy_of(const EtcdPair *pair, const MessageType *type)
{
    Arena *arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    return (Copy){ .arena = arena, .record = etcd_decode(pair, type, arena, &ignored) };
}

static const Stored__Runner *runner_of(const Life *life)
{
    promise(life, "etcd has something of a runner that has no record");
    return life->copy.record;
}

static const Stored__Node *node_named(const char *name)
{
    const Copy *copy = g_hash_table_lookup(seen.nodes, name);
    return copy ? copy->record : NULL;
}

/* From a key in a runner's folder. */
static Life *life_at(const char *key)
{
    g_auto(GStrv) parts = g_strsplit(key, "/", -1);
    return g_hash_table_lookup(seen.lives, parts[4]);
}

static const Stored__SnapshotRef *ref_of(const Stored__Runner *runner)
{
    return runner && runner->snapshot ? runner->snapshot->ref : NULL;
}

static gboolean has_instance(const char *node, const Stored__Runner *runner)
{
    const Disk *disk =
        g_hash_table_lookup(((Machine *)g_hash_table_lookup(seen.machines, node))->disks, runner->id);
    return disk && disk->instance.epoch == runner->epoch;
}

/* ---- Records */

static void check_rollback(Life *life, const Stored__Runner *before)
{
    const Machine *machine = g_hash_table_lookup(seen.machines, before->node);
    int64_t harmed_until = MAX(machine->harmed_until, machine->agent->waits_for_name_until);
    promise(harmed_until + 3 * LEASE_MS * MS > world.now ||
                (machine->harmed_until && !has_instance(before->node, before)),
            "%s is rolled back, though nothing has happened to %s", before->name, before->node);
    promise(node_named(before->node)->lost || !has_instance(before->node, before),
            "%s is rolled back, though %s has its disk and is not lost", before->name, before->node);
    life->is_rolled_back = TRUE;
    world_count("recoveries");
}

static void check_change(Life *life, const Stored__Runner *before, const Stored__Runner *after)
{
    promise(!before || after->epoch >= before->epoch, "the epoch of %s has fallen", after->name);
    if (*after->node && (!before || after->epoch != before->epoch || !*before->node)) {
        promise(!before || after->epoch > before->epoch, "%s is placed twice in one epoch", after->name);
        promise(!node_named(after->node)->cordoned, "%s is placed on %s, which is cordoned", after->name,
                after->node);
        const Stored__NodeHealth *health = node_named(after->node)->health;
        promise(!health || !health->refuses_starts, "%s is placed on %s, which is unhealthy", after->name,
                after->node);
        world_count("placements");
    }
    if (!before || !lifecycle_is_live(before) || after->state != STATE_HIBERNATED)
        return;
    if (after->stored_hibernation == before->stored_hibernation) {
        check_rollback(life, before);
        return;
    }
    promise(life->is_rolled_back || ref_of(after)->data_bytes >= life->marked,
            "the hibernation of %s has lost work", after->name);
    world_count("hibernations");
}

static void see_runner(const EtcdPair *pair)
{
    Life *life = g_hash_table_lookup(seen.by_key, pair->key);
    const Stored__SnapshotRef *old = life ? ref_of(runner_of(life)) : NULL;
    if (old)
        g_hash_table_remove(seen.in_use, old->map);
    if (!pair->value.len) {
        promise(runner_of(life)->state == STATE_DELETING, "%s has vanished", runner_of(life)->name);
        g_hash_table_remove(seen.by_key, pair->key);
        world_count("deletions");
        return;
    }
    Copy copy = copy_of(pair, &stored__runner__descriptor);
    const Stored__Runner *runner = copy.record;
    log_runner(info, runner->name, "%s on \"%s\" in epoch %" PRIu64 " %s",
               enum_word(&api__runner_state__descriptor, runner->state), runner->node, runner->epoch,
               runner->problem);
    if (!life) {
        life = g_new(Life, 1);
        *life = (Life){ .inputs = g_ptr_array_new(),
                        .log = g_array_new(FALSE, FALSE, sizeof(guint)),
                        .done_seqs = g_array_new(FALSE, FALSE, sizeof(uint64_t)) };
        g_hash_table_insert(seen.lives, g_strdup(runner->id), life);
        g_hash_table_insert(seen.by_key, g_strdup(pair->key), life);
    }
    check_change(life, runner_of(life), runner);
    if (ref_of(runner)) {
        promise(services_peek(ref_of(runner)->map), "the snapshot of %s is not in the store", runner->name);
        g_hash_table_add(seen.in_use, g_strdup(ref_of(runner)->map));
    }
    g_clear_pointer(&life->copy.arena, arena_free);
    life->copy = copy;
}

static gboolean is_on_node(void *key, void *life, void *node)
{
    return g_str_equal(runner_of(life)->node, node);
}

static void see_node(const EtcdPair *pair)
{
    const char *name = pair->key + strlen(KEYS_NODES);
    g_autofree Copy *old = g_hash_table_lookup(seen.nodes, name);
    g_autoptr(Arena) old_arena = old ? old->arena : NULL;
    g_hash_table_remove(seen.nodes, name);
    if (!pair->value.len) {
        promise(!g_hash_table_find(seen.by_key, is_on_node, (char *)name), "%s is gone with runners on it",
                name);
        return;
    }
    Copy copy = copy_of(pair, &stored__node__descriptor);
    const Stored__Node *node = copy.record;
    g_hash_table_insert(seen.nodes, g_strdup(name), g_memdup2(&copy, sizeof copy));
    if (node->removed && old && !((Stored__Node *)old->record)->removed)
        world_count("removed nodes");
    if (node->drain && node->drain->state == DRAIN(DRAINED))
        promise(node->cordoned && !g_hash_table_find(seen.by_key, is_on_node, (char *)name),
                "%s is drained with runners on it", name);
}

/* ---- Inboxes and logs */

static void see_input(const EtcdPair *pair)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    const Stored__Input *input = etcd_decode(pair, &stored__input__descriptor, arena, &ignored);
    Life *life = life_at(pair->key);
    char *data = g_strndup((char *)input->payload->data.data, input->payload->data.len);
    g_ptr_array_add(life->inputs, data);
    promise(input->number == life->inputs->len, "%s has a gap in its inbox", runner_of(life)->name);
    promise(g_hash_table_add(seen.sent, data), "the message %s is in the inbox twice", data);
}

static guint digest(Api__EventKind kind, uint64_t input, Binary data)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(data.data, data.len);
    return g_bytes_hash(bytes) * 31 + input * 7 + kind;
}

static void check_mark(Life *life, Mark mark)
{
    const Stored__Runner *runner = runner_of(life);
    promise(mark.epoch == runner->epoch && lifecycle_is_live(runner),
            "epoch %" PRIu64 " of %s has written in epoch %" PRIu64, mark.epoch, runner->name, runner->epoch);
    promise(mark.input == ++life->marked, "%s has handled input %" PRIu64 " out of turn", runner->name,
            mark.input);
    promise(!mark.is_synced || (ref_of(runner) && ref_of(runner)->data_bytes >= mark.input),
            "a sync_disk commit of %s is visible without its disk", runner->name);
    life->is_rolled_back = FALSE;
}

static void see_batch(const EtcdPair *pair)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    const Stored__EventBatch *batch = etcd_decode(pair, &stored__event_batch__descriptor, arena, &ignored);
    Life *life = life_at(pair->key);
    const char *name = runner_of(life)->name;
    for (size_t i = 0; i < batch->n_events; i++) {
        const Stored__Event *event = batch->events[i];
        g_array_append_vals(life->log, (guint[]){ digest(event->kind, event->input, event->payload->data) },
                            1);
        promise(event->seq == life->log->len, "the log of %s has a gap or a duplicate", name);
        if (event->kind == KIND(DELTA) || event->kind == KIND(CHECKPOINT))
            check_mark(life, mark_read(event->payload->data));
        if (event->kind != KIND(DONE))
            continue;
        g_array_append_val(life->done_seqs, event->seq);
        promise(event->input == life->done_seqs->len && event->input == life->marked,
                "input %" PRIu64 " of %s has ended out of turn, or without its events", event->input, name);
        world_count("inputs handled");
    }
}

/* Records come first, as a transaction's other writes are judged by them. */
void observer_see_changes(const EtcdPair *changes, size_t count)
{
    for (const EtcdPair *pair = changes; pair < changes + count; pair++) {
        world_trace(pair->key);
        if (g_str_has_prefix(pair->key, KEYS_RUNNERS))
            see_runner(pair);
        if (g_str_has_prefix(pair->key, KEYS_NODES))
            see_node(pair);
    }
    for (const EtcdPair *pair = changes; pair < changes + count; pair++) {
        if (pair->value.len && g_str_has_prefix(pair->key, KEYS_INPUTS))
            see_input(pair);
        if (pair->value.len && g_str_has_prefix(pair->key, KEYS_BATCHES))
            see_batch(pair);
    }
}

void observer_see_deletion(const char *key)
{
    promise(!g_hash_table_contains(seen.in_use, key), "%s is collected while a runner needs it", key);
    world_count("objects collected");
}

/* ---- Runners and applications */

static uint64_t handled_by(const Life *life, uint64_t seq)
{
    uint64_t count = life->done_seqs->len;
    while (count && g_array_index(life->done_seqs, uint64_t, count - 1) > seq)
        count--;
    return count;
}

void observer_see_start(const Cluster__Instance *instance, const Cluster__Live *live, uint64_t replayed,
                        uint64_t on_disk)
{
    const Life *life = g_hash_table_lookup(seen.lives, instance->id);
    promise(replayed == handled_by(life, live->seq), "%s is replayed another state than it has committed",
            instance->name);
    promise(on_disk >= handled_by(life, live->reason == RECOVERED ? live->disk_seq : live->seq),
            "the disk of %s lacks work, and the runner is not told", instance->name);
}

void observer_see_work(const Cluster__Instance *instance)
{
    Life *life = g_hash_table_lookup(seen.lives, instance->id);
    promise(instance->epoch >= life->working_epoch, "epoch %" PRIu64 " of %s works beside epoch %" PRIu64,
            instance->epoch, instance->name, life->working_epoch);
    life->working_epoch = instance->epoch;
}

void observer_see_receipt(const char *runner_id, uint64_t input, const char *data)
{
    const Life *life = g_hash_table_lookup(seen.lives, runner_id);
    promise(input <= life->inputs->len && g_str_equal(life->inputs->pdata[input - 1], data),
            "the message %s is acknowledged and not stored", data);
}

void observer_see_event(const char *runner_id, const Api__Event *event)
{
    const Life *life = g_hash_table_lookup(seen.lives, runner_id);
    promise(event->seq <= life->log->len && g_array_index(life->log, guint, event->seq - 1) ==
                                                digest(event->kind, event->input, event->data),
            "event %" PRIu64 " of %s reads as another than was written", event->seq, runner_of(life)->name);
}

uint64_t observer_last_seq(const char *runner_id)
{
    return ((Life *)g_hash_table_lookup(seen.lives, runner_id))->log->len;
}

/* ---- The end */

static gboolean is_restless(void *key, void *value, void *unused)
{
    const Life *life = value;
    return life->done_seqs->len < life->inputs->len || runner_of(life)->state != STATE_HIBERNATED;
}

static gboolean is_instance(void *id, void *disk, void *unused)
{
    return ((Disk *)disk)->instance.epoch != 0;
}

static gboolean is_unsettled(void *name, void *machine, void *unused)
{
    const Stored__Node *node = node_named(name);
    return !node || node->lost || *node->health->problem ||
           (node->drain && node->drain->state == DRAIN(DRAINING)) ||
           g_hash_table_find(((Machine *)machine)->disks, is_instance, NULL);
}

char *observer_find_unrest(void)
{
    const Life *life = g_hash_table_find(seen.by_key, is_restless, NULL);
    if (life)
        return g_strdup_printf("%s is stuck: it is %s, with %u inputs to go", runner_of(life)->name,
                               enum_word(&api__runner_state__descriptor, runner_of(life)->state),
                               life->inputs->len - life->done_seqs->len);
    const Machine *machine = g_hash_table_find(seen.machines, is_unsettled, NULL);
    return machine ? g_strdup_printf("%s is stuck: lost, unhealthy, draining, or with a stray instance",
                                     machine->name)
                   : NULL;
}
