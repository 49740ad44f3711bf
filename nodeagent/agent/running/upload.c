#include "nodeagent/agent/running/upload.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "common/metrics/metrics.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/membership.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/running/upload_store.h"
#include "nodeagent/disk/changes.h"
#include "nodeagent/host/pooled.h"
#include "proto/limits.h"
#include "snapshot/disk_file.h"

/* If more than this has changed, it is first uploaded from the live disk file, as a draft. The next round
 * then has only what was written meanwhile. */
#define COPY_BYTES (16 * MIB)
#define ROUNDS 3

typedef struct {
    Instance *instance;
    Arena *arena;
    TrackedDisk tracked;
    int disk_file;
    Store *store; /* The vault writes to this. */
    Vault vault;
    const char *prefix;
    Stored__Snapshot *snapshot; /* Its ref is the parent at first, then each draft, and at last the result. */
    gboolean has_written;
    gboolean is_handed_out; /* A scheduler may commit it. */
    uint64_t writes;        /* The sandbox's count of them when the upload began. */
} Upload;

static void upload_end(Upload *upload)
{
    fd_clear(&upload->disk_file);
    vault_clear(&upload->vault);
    if (!upload->is_handed_out && upload->prefix)
        upload_store_take_back(upload->store);
    store_free(upload->store);
    arena_free(upload->arena);
    upload->instance->uploads.holder = NULL;
    lock_release(&upload->instance->uploads.lock);
    g_free(upload);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_end)

void upload_cancel(const Instance *instance)
{
    if (instance->uploads.holder)
        coro_cancel(instance->uploads.holder);
}

/* A disk that has failed is out of reach until it is repaired. */
static gboolean on_disk(Instance *instance, gboolean (*operation)(Disk *, GError **), GError **error)
{
    if (disk_space_check_flush(instance->node, error) && operation(instance->disk, error))
        return TRUE;
    report_disk_error(instance, *error);
    if (error_is(*error, ERR_DAMAGED))
        error_recode(error, ERR_UNAVAILABLE);
    return FALSE;
}

static Upload *upload_begin(Instance *instance, GError **error)
{
    uint64_t epoch = instance->assignment->epoch;
    lock_take(&instance->uploads.lock);
    instance->uploads.holder = coro_self();
    g_autoptr(Upload) upload = g_new(Upload, 1);
    *upload = (Upload){ .instance = instance,
                        .arena = arena_new(),
                        .disk_file = -1,
                        .store = upload_store_new(instance->node),
                        .writes = instance_count_writes(instance) };
    if (!life_check_snapshot(&instance->life, epoch, error))
        return NULL;
    if (!instance->disk)
        error_set(error, ERR_UNAVAILABLE, "the disk is not attached");
    else if (coro_check(error))
        upload->disk_file = disk_open_for_reading(instance->disk, error);
    if (*error)
        return NULL;
    upload->tracked = disk_tracked(instance->disk, instance->folder, instance->node->host->tracker);
    return g_steal_pointer(&upload);
}

static const Cluster__Upload *ask(const Upload *upload, uint64_t number, GError **error)
{
    const SessionContext *context = &upload->instance->session;
    Cluster__OpenUploadRequest request = CLUSTER__OPEN_UPLOAD_REQUEST__INIT;
    request.instance = context->instance;
    request.upload = number;
    const Cluster__Upload *answer =
        uplink_call(context->uplink, "OpenUpload", &request, upload->arena, error);
    if (answer && (!answer->snapshot || (number && answer->snapshot->upload != number))) {
        upload->instance->uploads.last_number = 0;
        error_set(error, ERR_UNAVAILABLE, "another upload has come between");
        return NULL;
    }
    return answer;
}

/* The node chooses the number, so a request that arrives late or twice opens nothing. */
static gboolean register_upload(Upload *upload, GError **error)
{
    Instance *instance = upload->instance;
    if (!membership_check_store(instance->node, error))
        return FALSE;
    const Cluster__Upload *answer = instance->uploads.last_number ? NULL : ask(upload, 0, error);
    if (answer)
        instance->uploads.last_number = answer->snapshot->upload;
    if (*error || !(answer = ask(upload, ++instance->uploads.last_number, error)))
        return FALSE;
    failpoint("snapshot-opened");
    upload->prefix = answer->prefix;
    upload->snapshot = answer->snapshot;
    if (upload->snapshot->ref)
        upload->snapshot->ref->added_bytes = 0;
    if (!instance_open_vault(instance, answer->key, &upload->vault, error))
        return FALSE;
    upload->vault.store = upload->store;
    return TRUE;
}

/* Asks for the position in the log that the snapshot will stand for. The closer this is to the freeze, the
 * less the disk is ahead of that position. */
static gboolean update_position(Upload *upload, GError **error)
{
    const Cluster__Upload *answer = ask(upload, upload->snapshot->upload, error);
    if (answer) {
        answer->snapshot->ref = upload->snapshot->ref;
        upload->snapshot = answer->snapshot;
    }
    return answer != NULL;
}

typedef struct {
    TrackedDisk tracked;
    gboolean has_changed;
} ChangeQuery;

static gboolean look_for_changes(void *arg, GError **error)
{
    ChangeQuery *query = arg;
    query->has_changed = !changes_are_none(&query->tracked);
    return TRUE;
}

/* The disk must have been flushed. */
static gboolean has_changed(TrackedDisk tracked)
{
    ChangeQuery query = { .tracked = tracked };
    g_autoptr(GError) ignored = NULL;
    loop_offload(look_for_changes, &query, &ignored);
    return query.has_changed;
}

gboolean upload_flush(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    return instance->disk && instance->life.health == HEALTH_SOUND && on_disk(instance, disk_flush, &error);
}

gboolean upload_is_needless(const Instance *instance)
{
    g_autoptr(GError) ignored = NULL;
    if (!instance->disk || !disk_flush(instance->disk, &ignored))
        return FALSE;
    return !has_changed(disk_tracked(instance->disk, instance->folder, instance->node->host->tracker));
}

/* What is read in one round. */
typedef struct {
    const Upload *upload;
    gboolean reads_all, is_first, is_last, may_copy;
    DirtyChunks taken;
    const ChunkSet *dirty;
    uint64_t bytes; /* The size of the dirty chunks that are not holes. */
    int copy;       /* The dirty chunks as they were under the freeze, or -1. */
} Round;

static void round_clear(Round *round)
{
    dirty_chunks_clear(&round->taken);
    pooled_close(&round->copy);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Round, round_clear)

static ChunkSet *find_dirty_data(Round *round, GError **error)
{
    ChunkSet *data = disk_file_find_data(round->upload->disk_file, round->dirty, &(uint64_t){ 0 }, error);
    round->bytes = data ? chunks_count(data) * CHUNK_BYTES : 0;
    return data;
}

static gboolean copy_aside(Round *round, GError **error)
{
    const Upload *upload = round->upload;
    g_autofree ChunkSet *data = find_dirty_data(round, error);
    g_autoptr(GError) ignored = NULL;
    /* A runner that keeps replacing its files has freed more blocks since the last trim. */
    if (round->bytes > COPY_BYTES && disk_trim_free_blocks(upload->instance->disk, &ignored)) {
        g_free(data);
        data = find_dirty_data(round, error);
    }
    if (!data)
        return FALSE;
    if (round->bytes > COPY_BYTES && !round->is_last && round->taken.is_tracked)
        return TRUE;
    if (!disk_space_check_copy(upload->instance->node, round->bytes, error))
        return FALSE;
    round->copy = open(upload->tracked.folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (round->copy < 0 || ftruncate(round->copy, (off_t)upload->tracked.size_bytes) < 0)
        return fail_errno(error, "make a file in %s", upload->tracked.folder);
    return disk_file_copy(upload->disk_file, round->copy, data, error);
}

static gboolean capture(void *arg, GError **error)
{
    Round *round = arg;
    failpoint("snapshot-frozen");
    if (!changes_take(&round->upload->tracked, &round->taken, error))
        return FALSE;
    failpoint("snapshot-taken");
    if (!round->reads_all && round->upload->snapshot->ref)
        round->dirty = round->is_first ? round->taken.since_committed : round->taken.since_taken;
    return !round->may_copy || copy_aside(round, error);
}

typedef enum {
    ROUND_FAILED, /* The error is set. */
    ROUND_WRITTEN,
    ROUND_PARENT_DAMAGED, /* Nothing can be taken from the parent, so the whole disk must be read. */
} RoundResult;

static RoundResult write_round(Upload *upload, const Round *round, GError **error)
{
    const Stored__SnapshotRef *parent = upload->snapshot->ref;
    Stored__SnapshotRef *ref =
        snapshot_write(&upload->vault, round->copy >= 0 ? round->copy : upload->disk_file,
                       (DiskBaseline){ parent, round->dirty }, upload->prefix, upload->arena, error);
    if (round->dirty && error_is(*error, ERR_DAMAGED)) {
        g_clear_error(error);
        return ROUND_PARENT_DAMAGED;
    }
    if (!ref)
        return ROUND_FAILED;
    failpoint("snapshot-map-stored");
    ref->added_bytes += parent ? parent->added_bytes : 0;
    upload->snapshot->ref = ref;
    upload->has_written = TRUE;
    return ROUND_WRITTEN;
}

static gboolean freeze_and_capture(const Upload *upload, Round *round, GError **error)
{
    gboolean ok = on_disk(upload->instance, disk_freeze, error) && loop_offload(capture, round, error);
    g_autoptr(GError) ignored = NULL;
    return disk_thaw(upload->instance->disk, ok ? error : &ignored) && ok;
}

/* `is_needed` stays FALSE if the parent snapshot stands for the disk as it is. */
static gboolean begin_writing(Upload *upload, gboolean *is_needed, GError **error)
{
    if (!register_upload(upload, error) || !on_disk(upload->instance, disk_flush, error))
        return FALSE;
    *is_needed = has_changed(upload->tracked) || !upload->snapshot->ref;
    /* If the trim fails, the snapshot is only larger. */
    g_autoptr(GError) ignored = NULL;
    if (*is_needed)
        disk_trim(upload->instance->disk, &ignored);
    return TRUE;
}

static gboolean write_live(Upload *upload, GError **error)
{
    gboolean is_needed = FALSE;
    if (!begin_writing(upload, &is_needed, error) || !is_needed)
        return !*error;
    gboolean reads_all = FALSE;
    for (int number = 1;; number++) {
        g_auto(Round) round = { .upload = upload,
                                .reads_all = reads_all,
                                .is_first = number == 1,
                                .is_last = number >= ROUNDS,
                                .may_copy = TRUE,
                                .copy = -1 };
        if (!update_position(upload, error) || !freeze_and_capture(upload, &round, error))
            return FALSE;
        reads_all = write_round(upload, &round, error) == ROUND_PARENT_DAMAGED;
        if (*error || (!reads_all && round.copy >= 0))
            return !*error;
        if (!on_disk(upload->instance, disk_flush, error))
            return FALSE;
        g_autoptr(GError) ignored = NULL;
        disk_trim(upload->instance->disk, &ignored);
    }
}

static gboolean note_committed(void *arg, GError **error)
{
    const Upload *upload = arg;
    changes_mark_committed(&upload->tracked, upload->snapshot->ref);
    return TRUE;
}

static void mark_committed(Upload *upload)
{
    static Metric snapshots = { METRIC_COUNTER, "torpor_node_snapshots_total",
                                "Snapshots of changed disks." },
                  bytes = { METRIC_COUNTER, "torpor_node_snapshot_bytes_total",
                            "What they have added to the store." };
    failpoint("snapshot-committed");
    upload->instance->uploads.stored_writes = upload->writes;
    if (!upload->has_written)
        return;
    g_autoptr(GError) ignored = NULL;
    loop_offload(note_committed, upload, &ignored);
    metric_add(&snapshots, 1);
    metric_add(&bytes, upload->snapshot->ref->added_bytes);
}

static gboolean commit_live(Upload *upload, GError **error)
{
    if (!write_live(upload, error))
        return FALSE;
    Cluster__CommitSnapshotRequest request = CLUSTER__COMMIT_SNAPSHOT_REQUEST__INIT;
    request.instance = upload->instance->session.instance;
    request.snapshot = upload->snapshot;
    upload->is_handed_out = TRUE;
    if (!uplink_call(upload->instance->node->uplink, "CommitSnapshot", &request, upload->arena, error))
        return FALSE;
    mark_committed(upload);
    return TRUE;
}

/* The disk of an ephemeral runner is never uploaded. It is only flushed to the node's own disk. */
static gboolean stays_here(const Instance *instance)
{
    return instance->assignment->spec->ephemeral;
}

gboolean upload_now(Instance *instance, GError **error)
{
    g_autoptr(Upload) upload = upload_begin(instance, error);
    return upload && (stays_here(instance) || commit_live(upload, error));
}

gboolean upload_if_changed(Instance *instance, GError **error)
{
    g_autoptr(Upload) upload = upload_begin(instance, error);
    if (!upload || stays_here(instance))
        return !*error;
    if (!on_disk(instance, disk_flush, error))
        return FALSE;
    if (has_changed(upload->tracked))
        return commit_live(upload, error);
    instance->uploads.stored_writes = upload->writes;
    return TRUE;
}

Cluster__CommitResponse *upload_with_commit(Instance *instance, Cluster__CommitRequest *request, Arena *arena,
                                            GError **error)
{
    g_autoptr(Upload) upload = upload_begin(instance, error);
    if (!upload ||
        !(stays_here(instance) ? on_disk(upload->instance, disk_flush, error) : write_live(upload, error))) {
        /* Whatever ails the node or the store is no fault of the commit. */
        if (!error_is(*error, ERR_ABORTED) && !error_is(*error, ERR_CANCELLED))
            error_recode(error, ERR_UNAVAILABLE);
        return NULL;
    }
    request->snapshot = upload->snapshot;
    upload->is_handed_out = TRUE;
    Cluster__CommitResponse *response = uplink_call(instance->node->uplink, "Commit", request, arena, error);
    request->snapshot = NULL;
    if (response && (response->took_snapshot || stays_here(instance)))
        mark_committed(upload);
    return response;
}

static gboolean write_frozen(Upload *upload, GError **error)
{
    gboolean is_needed = FALSE;
    if (!begin_writing(upload, &is_needed, error) || !is_needed)
        return !*error;
    g_auto(Round) round = { .upload = upload, .is_first = TRUE, .copy = -1 };
    if (!on_disk(upload->instance, disk_freeze, error) || !loop_offload(capture, &round, error))
        return FALSE;
    if (write_round(upload, &round, error) != ROUND_PARENT_DAMAGED)
        return !*error;
    round.dirty = NULL;
    return write_round(upload, &round, error) == ROUND_WRITTEN;
}

/* Once the assignment says that the runner never runs again, this is the parent of whatever comes next. */
gboolean upload_last(Instance *instance, uint64_t hibernation, const GPtrArray *ended, GError **error)
{
    g_autoptr(Upload) upload = upload_begin(instance, error);
    if (!upload || !write_frozen(upload, error))
        return FALSE;
    g_assert(upload->snapshot);
    upload->snapshot->ended_processes = (char **)ended->pdata;
    upload->snapshot->n_ended_processes = ended->len;
    upload->is_handed_out = TRUE;
    instance->assignment->snapshot = message_clone(instance->arena, upload->snapshot);
    instance->assignment->paused_hibernation = hibernation;
    if (!instance_save(instance, error))
        return FALSE;
    mark_committed(upload);
    return TRUE;
}
