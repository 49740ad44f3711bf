#include "common/store/layout.h"
#include "scheduler/regions/copies.h"
#include "scheduler/regions/landing.h"
#include "scheduler/state/codes.h"
#include "scheduler/state/vaults.h"
#include "snapshot/snapshot.h"

/* A write that may need an image. */
typedef struct {
    const Landing *landing;
    Stored__ImageRef *image;
    Import import;
    Txn *holds; /* What keeps the image until then. */
    Stored__Snapshot *snapshot;
    gboolean is_next_image, is_newest;
} Piece;

static void piece_clear(Piece *piece)
{
    import_clear(&piece->import);
    txn_free(piece->holds);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Piece, piece_clear)

static gboolean share_image(Stored__ImageRef *image, const Stored__ImageRef *own)
{
    gboolean is_same = own && g_str_equal(image->digest, own->digest);
    image->id = is_same ? own->id : image->id;
    return is_same;
}

static gboolean bring_image(Piece *piece, GError **error)
{
    const Landing *landing = piece->landing;
    const Stored__Runner *copy = landing->view->runner;
    Stored__ImageRef *image = piece->image;
    gboolean is_here = !image || share_image(image, copy->image) || share_image(image, copy->next_image) ||
                       (copy->snapshot && share_image(image, copy->snapshot->image));
    for (guint i = 0; !is_here && i < landing->held->len; i++) {
        const Stored__Snapshot *held = landing->held->pdata[i];
        is_here = held->manual && share_image(image, held->image);
    }
    return is_here || copy_image(landing->entry->region, &landing->remote.vault, image, &piece->import,
                                 piece->holds, landing->arena, error);
}

static gboolean put_piece(Change *change, void *arg, GError **error)
{
    const Piece *piece = arg;
    if (change->after_conflict)
        return fail(error, ERR_ABORTED, "an image has changed meanwhile");
    txn_include(change->txn, piece->holds);
    if (piece->is_newest)
        change->runner.snapshot = piece->snapshot;
    else if (piece->snapshot)
        txn_put(change->txn, key_of_snapshot(change->arena, &change->runner, piece->snapshot->id),
                piece->snapshot, 0);
    else
        *(piece->is_next_image ? &change->runner.next_image : &change->runner.image) = piece->image;
    return TRUE;
}

static gboolean take_image(Landing *landing, Stored__ImageRef *image, gboolean is_next, GError **error)
{
    const Stored__ImageRef *own = is_next ? landing->view->runner->next_image : landing->view->runner->image;
    if (image && own ? g_str_equal(image->digest, own->digest) && g_str_equal(image->name, own->name)
                     : image == own)
        return TRUE;
    g_auto(Piece) piece = { landing, image, .holds = txn_new(), .is_next_image = is_next };
    return bring_image(&piece, error) && landing_change(landing, put_piece, &piece, error);
}

static gboolean take_release(const Landing *landing, Stored__Release *release, GError **error)
{
    return !release || code_adopt(landing->entry->region, &landing->remote.vault, release->spec,
                                  &release->bundle, landing->arena, error);
}

static gboolean note_snapshot(void *arg, const EtcdPair *pair, GError **error)
{
    const Landing *landing = arg;
    Stored__Snapshot *snapshot = etcd_decode(pair, &stored__snapshot__descriptor, landing->arena, error);
    if (snapshot) {
        g_tree_insert(landing->snapshots, &snapshot->id, snapshot);
        g_ptr_array_add(landing->held, snapshot);
    }
    return snapshot != NULL;
}

gboolean luggage_begin(Landing *landing, GError **error)
{
    Region *region = landing->entry->region;
    Stored__Runner *original = landing->original;
    const Stored__Runner *copy = landing->view->runner;
    if (copy->snapshot) {
        Stored__Snapshot *newest = message_clone(landing->arena, copy->snapshot);
        newest->manual = FALSE; /* Its image goes when it is replaced. */
        g_ptr_array_add(landing->held, newest);
    }
    return etcd_scan(region->etcd, key_of_member(landing->arena, KEYS_SNAPSHOTS, copy), NULL, note_snapshot,
                     landing, error) &&
           code_adopt(region, &landing->remote.vault, original->spec, &original->bundle, landing->arena,
                      error) &&
           take_release(landing, original->previous, error) &&
           take_release(landing, original->swap ? original->swap->release : NULL, error) &&
           take_image(landing, original->image, FALSE, error) &&
           take_image(landing, original->next_image, TRUE, error);
}

/* It shares chunks with the latest one that is here. All of the copy's objects are under its open upload. */
static gboolean bring_disk(const Landing *landing, Stored__Snapshot *snapshot, GError **error)
{
    const Stored__Snapshot *nearest = NULL;
    for (guint i = 0; i < landing->held->len && !(nearest && snapshot_is(nearest->source, snapshot->ref));
         i++) {
        const Stored__Snapshot *held = landing->held->pdata[i];
        if (held->ref && (!nearest || held->id > nearest->id || snapshot_is(held->source, snapshot->ref)))
            nearest = held;
    }
    snapshot->source = snapshot->ref;
    if (!snapshot->ref || (nearest && snapshot_is(nearest->source, snapshot->ref))) {
        snapshot->ref = snapshot->ref ? nearest->ref : NULL;
        return TRUE;
    }
    const Stored__Runner *copy = landing->view->runner;
    const Vault *vault = vaults_get(landing->entry->region->vaults, copy->tenant, error);
    g_autofree char *prefix = layout_upload(copy->tenant, copy->family, copy->id, copy->upload);
    Twins known = nearest ? (Twins){ nearest->source, nearest->ref } : (Twins){ 0 };
    return (vault && (snapshot->ref = snapshot_carry(&landing->remote.vault, snapshot->source, vault, known,
                                                     prefix, landing->arena, error))) ||
           fail_in(error, "copy snapshot %" PRIu64 ": ", snapshot->id);
}

static gboolean take(Landing *landing, Stored__Snapshot *snapshot, gboolean is_newest, GError **error)
{
    g_auto(Piece) piece = { landing, snapshot->image, .holds = txn_new(), snapshot, .is_newest = is_newest };
    if (!bring_disk(landing, snapshot, error) || !bring_image(&piece, error) ||
        !landing_change(landing, put_piece, &piece, error))
        return FALSE;
    g_ptr_array_add(landing->held, snapshot);
    return TRUE;
}

/* A manual one never changes. */
gboolean luggage_take_snapshot(Landing *landing, Stored__Snapshot *snapshot, GError **error)
{
    return g_tree_remove(landing->snapshots, &snapshot->id) ||
           take(landing, message_clone(landing->arena, snapshot), FALSE, error);
}

static gboolean drop(Change *change, void *id, GError **error)
{
    txn_delete(change->txn, key_of_snapshot(change->arena, &change->runner, *(uint64_t *)id), NULL);
    return TRUE;
}

gboolean luggage_end(Landing *landing, GError **error)
{
    if (landing->original->snapshot && !take(landing, landing->original->snapshot, TRUE, error))
        return FALSE;
    for (GTreeNode *node = g_tree_node_first(landing->snapshots); node; node = g_tree_node_next(node))
        if (!landing_change(landing, drop, g_tree_node_key(node), error))
            return FALSE;
    return TRUE;
}
