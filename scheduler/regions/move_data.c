#include "scheduler/regions/move_data.h"

#include "common/store/layout.h"
#include "scheduler/regions/copies.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/encryption/vaults.h"
#include "snapshot/snapshot.h"

/* A write that may need an image. */
typedef struct {
    const MoveRound *move_round;
    Stored__ImageRef *image;
    Import import;
    Txn *holds; /* The conditions that keep the image from the garbage collector until the write. */
    Stored__Snapshot *snapshot;
    gboolean is_next_image, is_newest;
} ImageWrite;

static void image_write_clear(ImageWrite *image_write)
{
    import_clear(&image_write->import);
    txn_free(image_write->holds);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ImageWrite, image_write_clear)

static gboolean share_image(Stored__ImageRef *image, const Stored__ImageRef *own)
{
    gboolean is_same = own && g_str_equal(image->digest, own->digest);
    image->id = is_same ? own->id : image->id;
    return is_same;
}

static gboolean bring_image(ImageWrite *image_write, GError **error)
{
    const MoveRound *move_round = image_write->move_round;
    const Stored__Runner *copy = move_round->view->runner;
    Stored__ImageRef *image = image_write->image;
    gboolean is_here = !image || share_image(image, copy->image) || share_image(image, copy->next_image) ||
                       (copy->snapshot && share_image(image, copy->snapshot->image));
    for (guint i = 0; !is_here && i < move_round->held->len; i++) {
        const Stored__Snapshot *held = move_round->held->pdata[i];
        is_here = held->manual && share_image(image, held->image);
    }
    return is_here || copy_image(move_round->handle->context, &move_round->remote.vault, image,
                                 &image_write->import, image_write->holds, move_round->arena, error);
}

static gboolean put_image_write(RunnerChange *change, void *arg, GError **error)
{
    const ImageWrite *image_write = arg;
    if (change->after_conflict)
        return fail(error, ERR_ABORTED, "an image has changed meanwhile");
    txn_include(change->txn, image_write->holds);
    if (image_write->is_newest)
        change->runner.snapshot = image_write->snapshot;
    else if (image_write->snapshot)
        txn_put(change->txn, key_of_snapshot(change->arena, &change->runner, image_write->snapshot->id),
                image_write->snapshot, 0);
    else
        *(image_write->is_next_image ? &change->runner.next_image : &change->runner.image) =
            image_write->image;
    return TRUE;
}

static gboolean take_image(MoveRound *move_round, Stored__ImageRef *image, gboolean is_next, GError **error)
{
    const Stored__ImageRef *own =
        is_next ? move_round->view->runner->next_image : move_round->view->runner->image;
    if (image && own ? g_str_equal(image->digest, own->digest) && g_str_equal(image->name, own->name)
                     : image == own)
        return TRUE;
    g_auto(ImageWrite) image_write = {
        .move_round = move_round, .image = image, .holds = txn_new(), .is_next_image = is_next
    };
    return bring_image(&image_write, error) &&
           move_round_change(move_round, put_image_write, &image_write, error);
}

static gboolean take_release(const MoveRound *move_round, Stored__Release *release, GError **error)
{
    return !release || code_adopt(move_round->handle->context, &move_round->remote.vault, release->spec,
                                  &release->bundle, move_round->arena, error);
}

static gboolean note_snapshot(void *arg, const EtcdPair *pair, GError **error)
{
    const MoveRound *move_round = arg;
    Stored__Snapshot *snapshot = etcd_decode(pair, &stored__snapshot__descriptor, move_round->arena, error);
    if (snapshot) {
        g_tree_insert(move_round->snapshots, &snapshot->id, snapshot);
        g_ptr_array_add(move_round->held, snapshot);
    }
    return snapshot != NULL;
}

gboolean move_data_begin(MoveRound *move_round, GError **error)
{
    SchedulerContext *context = move_round->handle->context;
    Stored__Runner *original = move_round->original;
    const Stored__Runner *copy = move_round->view->runner;
    if (copy->snapshot) {
        Stored__Snapshot *newest = message_clone(move_round->arena, copy->snapshot);
        newest->manual = FALSE; /* Its image goes when it is replaced. */
        g_ptr_array_add(move_round->held, newest);
    }
    return etcd_scan(context->etcd, key_of_member(move_round->arena, KEYS_SNAPSHOTS, copy), NULL,
                     note_snapshot, move_round, error) &&
           code_adopt(context, &move_round->remote.vault, original->spec, &original->bundle,
                      move_round->arena, error) &&
           take_release(move_round, original->previous, error) &&
           take_release(move_round, original->swap ? original->swap->release : NULL, error) &&
           take_image(move_round, original->image, FALSE, error) &&
           take_image(move_round, original->next_image, TRUE, error);
}

/* The copy of a disk shares chunks with the latest snapshot that is here. All of the copy's objects are under
 * its open upload. */
static gboolean bring_disk(const MoveRound *move_round, Stored__Snapshot *snapshot, GError **error)
{
    const Stored__Snapshot *nearest = NULL;
    for (guint i = 0; i < move_round->held->len && !(nearest && snapshot_is(nearest->source, snapshot->ref));
         i++) {
        const Stored__Snapshot *held = move_round->held->pdata[i];
        if (held->ref && (!nearest || held->id > nearest->id || snapshot_is(held->source, snapshot->ref)))
            nearest = held;
    }
    snapshot->source = snapshot->ref;
    if (!snapshot->ref || (nearest && snapshot_is(nearest->source, snapshot->ref))) {
        snapshot->ref = snapshot->ref ? nearest->ref : NULL;
        return TRUE;
    }
    const Stored__Runner *copy = move_round->view->runner;
    const Vault *vault = vaults_get(move_round->handle->context->vaults, copy->tenant, error);
    g_autofree char *prefix = layout_upload(copy->tenant, copy->family, copy->id, copy->upload);
    SnapshotPair known =
        nearest ? (SnapshotPair){ .original = nearest->source, .copy = nearest->ref } : (SnapshotPair){ 0 };
    return (vault && (snapshot->ref = snapshot_reencrypt(&move_round->remote.vault, snapshot->source, vault,
                                                         known, prefix, move_round->arena, error))) ||
           fail_in(error, "copy snapshot %" PRIu64 ": ", snapshot->id);
}

static gboolean take(MoveRound *move_round, Stored__Snapshot *snapshot, gboolean is_newest, GError **error)
{
    g_auto(ImageWrite) image_write = { .move_round = move_round,
                                       .image = snapshot->image,
                                       .holds = txn_new(),
                                       .snapshot = snapshot,
                                       .is_newest = is_newest };
    if (!bring_disk(move_round, snapshot, error) || !bring_image(&image_write, error) ||
        !move_round_change(move_round, put_image_write, &image_write, error))
        return FALSE;
    g_ptr_array_add(move_round->held, snapshot);
    return TRUE;
}

/* A manual snapshot never changes, so it is copied only once. */
gboolean move_data_take_snapshot(MoveRound *move_round, Stored__Snapshot *snapshot, GError **error)
{
    return g_tree_remove(move_round->snapshots, &snapshot->id) ||
           take(move_round, message_clone(move_round->arena, snapshot), FALSE, error);
}

static gboolean drop(RunnerChange *change, void *id, GError **error)
{
    txn_delete(change->txn, key_of_snapshot(change->arena, &change->runner, *(uint64_t *)id), NULL);
    return TRUE;
}

gboolean move_data_end(MoveRound *move_round, GError **error)
{
    if (move_round->original->snapshot && !take(move_round, move_round->original->snapshot, TRUE, error))
        return FALSE;
    for (GTreeNode *node = g_tree_node_first(move_round->snapshots); node; node = g_tree_node_next(node))
        if (!move_round_change(move_round, drop, g_tree_node_key(node), error))
            return FALSE;
    return TRUE;
}
