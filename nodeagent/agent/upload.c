#include "nodeagent/agent/upload.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "common/metrics/metrics.h"
#include "nodeagent/agent/membership.h"
#include "nodeagent/agent/provision.h"
#include "nodeagent/agent/repair.h"
#include "nodeagent/agent/room.h"
#include "nodeagent/agent/upload_store.h"
#include "nodeagent/host/changes.h"
#include "nodeagent/host/pooled.h"
#include "proto/limits.h"
#include "snapshot/image.h"

/* If more than this has changed, it is first uploaded from the live image, as a draft. The next round then
 * has only what was written meanwhile. */
#define COPY_BYTES (16 * MIB)
#define ROUNDS 3

typedef struct {
    Instance *instance;
    Arena *arena;
    Watched disk;
    int image;
    Store *store; /* Of the vault. */
    Vault vault;
    const char *prefix;
    Stored__Snapshot *snapshot; /* Its ref is the parent at first, then each draft, and at last the result. */
    gboolean has_written;
    gboolean is_handed_out; /* A scheduler may commit it. */
    uint64_t writes;        /* The sandbox's count of them when the upload began. */
} Upload;

static void upload_end(Upload *upload)
{
    fd_clear(&upload->image);
    vault_clear(&upload->vault);
    if (!upload->is_handed_out && upload->prefix)
        upload_store_take_back(upload->store);
    store_free(upload->store);
    arena_free(upload->arena);
    upload->instance->uploader = NULL;
    lock_release(&upload->instance->uploading);
    g_free(upload);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_end)

void upload_cancel(const Instance *instance)
{
    if (instance->uploader)
        coro_cancel(instance->uploader);
}

static Watched watched_disk(const Instance *instance)
{
    return (Watched){ .tracker = instance->node->host->tracker,
                      .folder = instance->folder,
                      .device = volume_sequence(instance->volume),
                      .size_bytes = volume_image_status(instance->folder).st_size };
}

/* A disk that has failed is out of reach until it is repaired. */
static gboolean on_volume(Instance *instance, gboolean (*operation)(Volume *, GError **), GError **error)
{
    if (room_check_flush(instance->node, error) && operation(instance->volume, error))
        return TRUE;
    repair_if_damaged(instance, *error);
    if (error_is(*error, ERR_DAMAGED))
        error_recode(error, ERR_UNAVAILABLE);
    return FALSE;
}

static Upload *upload_begin(Instance *instance, GError **error)
{
    uint64_t epoch = instance->assignment->epoch;
    lock_take(&instance->uploading);
    instance->uploader = coro_self();
    g_autoptr(Upload) upload = g_new(Upload, 1);
    *upload = (Upload){ .instance = instance,
                        .arena = arena_new(),
                        .image = -1,
                        .store = upload_store_new(instance->node),
                        .writes = instance_count_writes(instance) };
    if (instance->assignment->epoch != epoch || instance->stale || instance->assignment->paused_hibernation)
        error_set(error, ERR_ABORTED, "the runner is not running here");
    else if (instance->disk_has_failed)
        error_set(error, ERR_UNAVAILABLE, "the disk has had I/O errors, and is not repaired yet");
    else if (!instance->volume)
        error_set(error, ERR_UNAVAILABLE, "the disk is not attached");
    else if (coro_check(error))
        upload->image = volume_read_image(instance->volume, error);
    if (*error)
        return NULL;
    upload->disk = watched_disk(instance);
    return g_steal_pointer(&upload);
}

static const Cluster__Upload *ask(const Upload *upload, uint64_t number, GError **error)
{
    const Seat *seat = &upload->instance->seat;
    Cluster__OpenUploadRequest request = CLUSTER__OPEN_UPLOAD_REQUEST__INIT;
    request.instance = seat->instance;
    request.upload = number;
    const Cluster__Upload *answer = seat_call(seat, "OpenUpload", &request, upload->arena, error);
    if (answer && (!answer->snapshot || (number && answer->snapshot->upload != number))) {
        upload->instance->last_upload = 0;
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
    const Cluster__Upload *answer = instance->last_upload ? NULL : ask(upload, 0, error);
    if (answer)
        instance->last_upload = answer->snapshot->upload;
    if (*error || !(answer = ask(upload, ++instance->last_upload, error)))
        return FALSE;
    failpoint("snapshot-opened");
    upload->prefix = answer->prefix;
    upload->snapshot = answer->snapshot;
    if (upload->snapshot->ref)
        upload->snapshot->ref->added_bytes = 0;
    if (!provision_open_vault(instance, answer->key, &upload->vault, error))
        return FALSE;
    upload->vault.store = upload->store;
    return TRUE;
}

/* The later this is before the freeze, the less the disk is ahead of it. */
static gboolean update_position(Upload *upload, GError **error)
{
    const Cluster__Upload *answer = ask(upload, upload->snapshot->upload, error);
    if (answer) {
        answer->snapshot->ref = upload->snapshot->ref;
        upload->snapshot = answer->snapshot;
    }
    return answer != NULL;
}

static gboolean look_for_changes(void *disk, GError **error)
{
    return !changes_are_none(disk);
}

/* FALSE with no error if nothing has changed. */
static gboolean flush_changes(Upload *upload, GError **error)
{
    return on_volume(upload->instance, volume_flush, error) &&
           loop_offload(look_for_changes, &upload->disk, error);
}

gboolean upload_flush(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    return instance->volume && !instance->disk_has_failed && on_volume(instance, volume_flush, &error);
}

gboolean upload_is_needless(const Instance *instance)
{
    if (!instance->volume || !volume_flush(instance->volume, NULL))
        return FALSE;
    Watched disk = watched_disk(instance);
    return !loop_offload(look_for_changes, &disk, NULL);
}

/* What is read in one round. */
typedef struct {
    const Upload *upload;
    gboolean reads_all, is_first, is_last, may_copy;
    Taken taken;
    const ChunkSet *dirty;
    uint64_t bytes; /* Of the dirty chunks that are not holes. */
    int copy;       /* The dirty chunks as they were under the freeze, or -1. */
} Round;

static void round_clear(Round *round)
{
    taken_clear(&round->taken);
    pooled_close(&round->copy);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Round, round_clear)

static ChunkSet *find_dirty_data(Round *round, GError **error)
{
    ChunkSet *data = image_find_data(round->upload->image, round->dirty, &(uint64_t){ 0 }, error);
    round->bytes = data ? chunks_count(data) * CHUNK_BYTES : 0;
    return data;
}

static gboolean copy_aside(Round *round, GError **error)
{
    const Upload *upload = round->upload;
    g_autofree ChunkSet *data = find_dirty_data(round, error);
    /* A runner that keeps replacing its files has freed more blocks since the last trim. */
    if (round->bytes > COPY_BYTES && volume_trim_free_blocks(upload->instance->volume, NULL)) {
        g_free(data);
        data = find_dirty_data(round, error);
    }
    if (!data)
        return FALSE;
    if (round->bytes > COPY_BYTES && !round->is_last && round->taken.is_tracked)
        return TRUE;
    if (!room_check_copy(upload->instance->node, round->bytes, error))
        return FALSE;
    round->copy = open(upload->disk.folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (round->copy < 0 || ftruncate(round->copy, (off_t)upload->disk.size_bytes) < 0)
        return fail_errno(error, "make a file in %s", upload->disk.folder);
    return image_copy(upload->image, round->copy, data, error);
}

static gboolean capture(void *arg, GError **error)
{
    Round *round = arg;
    failpoint("snapshot-frozen");
    if (!changes_take(&round->upload->disk, &round->taken, error))
        return FALSE;
    failpoint("snapshot-taken");
    if (!round->reads_all && round->upload->snapshot->ref)
        round->dirty = round->is_first ? round->taken.since_settled : round->taken.since_taken;
    return !round->may_copy || copy_aside(round, error);
}

/* FALSE with no error if the parent is damaged, so that all must be read. */
static gboolean write_round(Upload *upload, const Round *round, GError **error)
{
    const Stored__SnapshotRef *parent = upload->snapshot->ref;
    Stored__SnapshotRef *ref =
        snapshot_write(&upload->vault, round->copy >= 0 ? round->copy : upload->image,
                       (Likeness){ parent, round->dirty }, upload->prefix, upload->arena, error);
    if (round->dirty && error_is(*error, ERR_DAMAGED))
        g_clear_error(error);
    if (!ref)
        return FALSE;
    failpoint("snapshot-map-stored");
    ref->added_bytes += parent ? parent->added_bytes : 0;
    upload->snapshot->ref = ref;
    upload->has_written = TRUE;
    return TRUE;
}

static gboolean freeze_and_capture(const Upload *upload, Round *round, GError **error)
{
    gboolean ok = on_volume(upload->instance, volume_freeze, error) && loop_offload(capture, round, error);
    return volume_thaw(upload->instance->volume, ok ? error : NULL) && ok;
}

/* FALSE with no error if the parent stands for the disk as it is. */
static gboolean begin_writing(Upload *upload, GError **error)
{
    if (!register_upload(upload, error) ||
        !(flush_changes(upload, error) || (!*error && !upload->snapshot->ref)))
        return FALSE;
    volume_trim(upload->instance->volume, NULL); /* Without it, more is stored. */
    return TRUE;
}

static gboolean write_live(Upload *upload, GError **error)
{
    if (!begin_writing(upload, error))
        return !*error;
    gboolean reads_all = FALSE;
    for (int number = 1;; number++) {
        g_auto(Round) round = { upload, reads_all, number == 1, number >= ROUNDS, TRUE, .copy = -1 };
        if (!update_position(upload, error) || !freeze_and_capture(upload, &round, error))
            return FALSE;
        reads_all = !write_round(upload, &round, error);
        if (*error || (!reads_all && round.copy >= 0))
            return !*error;
        if (!on_volume(upload->instance, volume_flush, error))
            return FALSE;
        volume_trim(upload->instance->volume, NULL);
    }
}

static gboolean note_committed(void *arg, GError **error)
{
    const Upload *upload = arg;
    changes_settle(&upload->disk, upload->snapshot->ref);
    return TRUE;
}

static void settle(Upload *upload)
{
    static Metric snapshots = { METRIC_COUNTER, "torpor_node_snapshots_total",
                                "Snapshots of changed disks." },
                  bytes = { METRIC_COUNTER, "torpor_node_snapshot_bytes_total",
                            "What they have added to the store." };
    failpoint("snapshot-committed");
    upload->instance->stored_writes = upload->writes;
    if (!upload->has_written)
        return;
    loop_offload(note_committed, upload, NULL);
    metric_add(&snapshots, 1);
    metric_add(&bytes, upload->snapshot->ref->added_bytes);
}

static gboolean commit_live(Upload *upload, GError **error)
{
    if (!write_live(upload, error))
        return FALSE;
    Cluster__CommitSnapshotRequest request = CLUSTER__COMMIT_SNAPSHOT_REQUEST__INIT;
    request.instance = upload->instance->seat.instance;
    request.snapshot = upload->snapshot;
    upload->is_handed_out = TRUE;
    if (!seat_call(&upload->instance->seat, "CommitSnapshot", &request, upload->arena, error))
        return FALSE;
    settle(upload);
    return TRUE;
}

/* The most that is done for such a disk is a flush to the node's own. */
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
    if (flush_changes(upload, error))
        return commit_live(upload, error);
    if (!*error)
        instance->stored_writes = upload->writes;
    return !*error;
}

Cluster__CommitResponse *upload_with_commit(Instance *instance, Cluster__CommitRequest *request, Arena *arena,
                                            GError **error)
{
    g_autoptr(Upload) upload = upload_begin(instance, error);
    if (!upload || !(stays_here(instance) ? on_volume(upload->instance, volume_flush, error)
                                          : write_live(upload, error))) {
        /* Whatever ails the node or the store is no fault of the commit. */
        if (!error_is(*error, ERR_ABORTED) && !error_is(*error, ERR_CANCELLED))
            error_recode(error, ERR_UNAVAILABLE);
        return NULL;
    }
    request->snapshot = upload->snapshot;
    upload->is_handed_out = TRUE;
    Cluster__CommitResponse *response = seat_call(&instance->seat, "Commit", request, arena, error);
    request->snapshot = NULL;
    if (response && (response->took_snapshot || stays_here(instance)))
        settle(upload);
    return response;
}

static gboolean write_frozen(Upload *upload, GError **error)
{
    if (!begin_writing(upload, error))
        return !*error;
    g_auto(Round) round = { upload, .is_first = TRUE, .copy = -1 };
    if (!on_volume(upload->instance, volume_freeze, error) || !loop_offload(capture, &round, error))
        return FALSE;
    if (write_round(upload, &round, error) || *error)
        return !*error;
    round.dirty = NULL;
    return write_round(upload, &round, error);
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
    settle(upload);
    return TRUE;
}
