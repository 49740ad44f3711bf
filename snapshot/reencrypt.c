/* Copies a snapshot to a vault that has another key. Chunks are identified by the digest of their content,
 * so the two vaults can be compared without reading any chunk. A copied chunk is encrypted again, and
 * stays compressed. */
#include "snapshot/draft.h"

typedef struct {
    const Vault *from, *to;
    /* `parent` is the map of an earlier copy in `to`, or NULL. */
    const Stored__DiskMap *map, *parent;
    GArray *pages; /* The indexes of the pages that may differ. */
    Draft *draft;
} Reencryption;

typedef struct {
    const Reencryption *job;
    PageDraft *page;
    const Run *run;
} RunJob;

static gboolean reencrypt_run(void *arg, GError **error)
{
    const RunJob *run_job = arg;
    for (size_t i = 0; i < run_job->run->count; i++) {
        const Stored__FrameRef *frame = run_job->run->frames[i];
        g_autoptr(GBytes) opened =
            key_open(&run_job->job->from->key, frame->sha256, run_frame(run_job->run, i), error);
        if (!opened)
            return fail_in(error, "read the chunk at %u of %s: ", frame->offset, run_job->run->pack);
        run_job->page->sealed[frame->index] =
            key_seal(&run_job->job->to->key, frame->sha256, binary_from_bytes(opened));
        memcpy(run_job->page->digests[frame->index].bytes, frame->sha256.data, SHA256_BYTES);
    }
    return TRUE;
}

static gboolean take_run(void *arg, const Run *run, GError **error)
{
    RunJob *run_job = arg;
    run_job->run = run;
    return loop_offload(reencrypt_run, run_job, error);
}

static gboolean reencrypt_page(void *arg, size_t slot, GError **error)
{
    const Reencryption *job = arg;
    g_autoptr(Arena) arena = arena_new();
    g_auto(PageDraft) page = { .index = g_array_index(job->pages, uint32_t, slot) };
    const Stored__FrameTable *table = map_load_page(job->from, job->map, page.index, arena, error);
    if (!table || !(page.before = map_load_page(job->to, job->parent, page.index, arena, error)))
        return FALSE;
    PageSet wanted = { 0 };
    for (size_t i = 0; i < table->n_frames; i++) {
        const Stored__FrameRef *frame = table->frames[i];
        page_set_put(frames_match(frame, table_find(page.before, frame->index)) ? &page.kept : &wanted,
                     frame->index, TRUE);
    }
    return table_fetch(job->from, table, &wanted, take_run, &(RunJob){ .job = job, .page = &page }, error) &&
           draft_put_page(job->draft, &page, error);
}

static const Stored__FrameRef *frame_of(const Stored__DiskMap *map, uint32_t index)
{
    const Stored__MapPage *page = map_find(map, index);
    return page ? page->frame : NULL;
}

/* Lists the pages that may differ. If the earlier original has been garbage collected, every page is
 * compared. */
static void choose_pages(const Reencryption *job, const Stored__SnapshotRef *original, Arena *arena)
{
    g_autoptr(GError) ignored = NULL;
    const Stored__DiskMap *before = original ? map_load(job->from, original, arena, &ignored) : NULL;
    for (uint32_t i = 0; i < pages_in(job->map->size_bytes); i++)
        if (before ? !frames_match(frame_of(job->map, i), frame_of(before, i))
                   : map_find(job->map, i) || map_find(job->parent, i))
            g_array_append_val(job->pages, i);
}

Stored__SnapshotRef *snapshot_reencrypt(const Vault *from, const Stored__SnapshotRef *snapshot,
                                        const Vault *to, SnapshotPair known, const char *prefix, Arena *arena,
                                        GError **error)
{
    g_autoptr(Arena) scratch = arena_new();
    g_autoptr(GArray) pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    Reencryption job = { .from = from,
                         .to = to,
                         .map = map_load(from, snapshot, scratch, error),
                         .parent = NULL,
                         .pages = pages };
    if (!job.map || (known.copy && !(job.parent = map_load(to, known.copy, scratch, error))))
        return NULL;
    if (job.parent && job.parent->size_bytes != job.map->size_bytes)
        job.parent = NULL;
    choose_pages(&job, job.parent ? known.original : NULL, scratch);
    g_autoptr(Draft) draft = job.draft =
        draft_new(to, prefix, job.parent, job.map->size_bytes,
                  job.parent ? snapshot->added_bytes : snapshot->stored_bytes, error);
    uint64_t added_bytes = 0;
    const Stored__DiskMap *map = draft && pages_write_each(pages->len, reencrypt_page, &job, error)
                                     ? draft_finish(draft, &added_bytes, scratch, error)
                                     : NULL;
    Stored__SnapshotRef *copy = map ? map_store(to, prefix, map, arena, error) : NULL;
    if (copy)
        copy->added_bytes = added_bytes;
    return copy;
}
