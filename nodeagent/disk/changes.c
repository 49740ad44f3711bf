#include "nodeagent/disk/changes.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/record_file.h"
#include "ebpf/loader/layout.h"
#include "torpor/stored/v1/records.pb-c.h"

#define NOTE_FILE "changes"

G_STATIC_ASSERT(CHUNK_BYTES == 1 << WRITTEN_CHUNK_SHIFT);

static char *boot_id(void)
{
    static char *id;
    if (g_once_init_enter(&id)) {
        g_autoptr(GError) ignored = NULL;
        char *text = file_read_text("/proc/sys/kernel/random/boot_id", &ignored);
        g_once_init_leave(&id, text ? text : g_uuid_string_random());
    }
    return id;
}

/* Returns an empty note if none has been written since the host booted. */
static Stored__DiskNote *load(const char *folder, Arena *arena)
{
    g_autoptr(GError) ignored = NULL;
    Stored__DiskNote *note = record_load(arena, &stored__disk_note__descriptor,
                                         arena_printf(arena, "%s/" NOTE_FILE, folder), &ignored);
    return note && g_str_equal(note->boot_id, boot_id()) ? note
                                                         : message_new(arena, &stored__disk_note__descriptor);
}

/* If the note cannot be written, as on a full disk, it is deleted. Without a note, all counts as changed. */
static gboolean save(const char *folder, Stored__DiskNote *note, GError **error)
{
    g_autofree char *path = g_build_filename(folder, NOTE_FILE, NULL);
    note->version = FORMAT_VERSION;
    note->boot_id = boot_id();
    while (note->dirty.len && !note->dirty.data[note->dirty.len - 1])
        note->dirty.len--;
    g_autoptr(GError) ignored = NULL;
    return record_save_quickly(path, note, &ignored) || unlink(path) == 0 || errno == ENOENT ||
           fail_errno(error, "remove %s", path);
}

static struct stat status_of(int disk_file)
{
    struct stat status = { 0 };
    fstat(disk_file, &status);
    return status;
}

static int64_t change_time_ns(int disk_file)
{
    struct timespec time = status_of(disk_file).st_ctim;
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* What the kernel has marked, or NULL if that may not be all. */
static ChunkSet *read_marks(const TrackedDisk *disk, const Stored__DiskNote *note)
{
    g_autofree ChunkSet *marks = chunks_new(disk->size_bytes);
    return disk->tracker && note->device == disk->device &&
                   tracker_read(disk->tracker, disk->device, chunks_bits(marks)) &&
                   tracker_misses(disk->tracker) == note->misses
               ? g_steal_pointer(&marks)
               : NULL;
}

/* Returns the note's dirty chunks, which now include the marks. It borrows them. */
static ChunkSet *add_marks(Stored__DiskNote *note, const ChunkSet *marks, uint64_t size_bytes)
{
    note->snapshot = marks ? note->snapshot : NULL;
    ChunkSet *all = note->snapshot ? chunks_new(size_bytes) : NULL;
    if (all) {
        chunks_add(all, note->dirty);
        chunks_add(all, chunks_bits(marks));
    }
    note->dirty = all ? chunks_bits(all) : (Binary){ 0 };
    return all;
}

DiskBaseline changes_recall(const char *folder, int disk_file, gboolean *is_clean, Arena *arena)
{
    const Stored__DiskNote *note = load(folder, arena);
    *is_clean = FALSE;
    if (!note->snapshot || note->device || note->change_time_ns != change_time_ns(disk_file))
        return (DiskBaseline){ NULL };
    g_autofree ChunkSet *dirty = chunks_new(status_of(disk_file).st_size);
    chunks_add(dirty, note->dirty);
    *is_clean = note->clean;
    return (DiskBaseline){ note->snapshot, arena_copy(arena, dirty, sizeof *dirty + chunks_bits(dirty).len) };
}

void changes_restart(const char *folder, int disk_file, const Stored__SnapshotRef *base)
{
    Stored__DiskNote note = STORED__DISK_NOTE__INIT;
    note.snapshot = (Stored__SnapshotRef *)base;
    note.change_time_ns = change_time_ns(disk_file);
    note.clean = TRUE;
    g_autoptr(GError) ignored = NULL;
    save(folder, &note, &ignored);
}

void changes_close(const Tracker *tracker, const char *folder, int disk_file, const Stored__SnapshotRef *last)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__DiskNote *note = load(folder, arena);
    TrackedDisk disk = { .tracker = tracker,
                         .folder = folder,
                         .device = note->device,
                         .size_bytes = status_of(disk_file).st_size };
    if (!disk.device)
        return;
    g_autofree ChunkSet *marks = read_marks(&disk, note);
    G_GNUC_UNUSED g_autofree ChunkSet *borrowed = add_marks(note, marks, disk.size_bytes);
    note->device = 0;
    note->change_time_ns = change_time_ns(disk_file);
    note->clean = snapshot_is(note->snapshot, last);
    g_autoptr(GError) ignored = NULL;
    save(folder, note, &ignored);
    if (tracker)
        tracker_forget(tracker, disk.device);
}

static gboolean start_marking(const TrackedDisk *disk, Stored__DiskNote *note, gboolean *is_tracked,
                              GError **error)
{
    note->device = disk->device;
    note->misses = disk->tracker ? tracker_misses(disk->tracker) : 0;
    note->clean = FALSE;
    if (!save(disk->folder, note, error))
        return FALSE;
    *is_tracked = disk->tracker &&
                  tracker_reset(disk->tracker, disk->device, pages_in(disk->size_bytes) * sizeof(PageSet));
    return TRUE;
}

gboolean changes_watch(const Tracker *tracker, const char *folder, int disk_file, uint64_t device,
                       GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    changes_close(tracker, folder, disk_file, NULL); /* The last device may have gone while no agent ran. */
    Stored__DiskNote *note = load(folder, arena);
    if (note->change_time_ns != change_time_ns(disk_file))
        note->snapshot = NULL;
    return start_marking(&(TrackedDisk){ .tracker = tracker,
                                         .folder = folder,
                                         .device = device,
                                         .size_bytes = status_of(disk_file).st_size },
                         note, &(gboolean){ 0 }, error);
}

/* The first chunk has the superblock, which each thaw rewrites. Whatever else changes there goes through the
 * journal too. */
gboolean changes_are_none(const TrackedDisk *disk)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__DiskNote *note = load(disk->folder, arena);
    g_autofree ChunkSet *marks = read_marks(disk, note), *all = add_marks(note, marks, disk->size_bytes);
    return all && chunks_count(all) == (size_t)page_set_has(&all->pages[0], 0);
}

void dirty_chunks_clear(DirtyChunks *taken)
{
    g_clear_pointer(&taken->since_committed, g_free);
    g_clear_pointer(&taken->since_taken, g_free);
}

gboolean changes_take(const TrackedDisk *disk, DirtyChunks *taken, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__DiskNote *note = load(disk->folder, arena);
    taken->since_taken = read_marks(disk, note);
    taken->since_committed = add_marks(note, taken->since_taken, disk->size_bytes);
    return start_marking(disk, note, &taken->is_tracked, error);
}

void changes_mark_committed(const TrackedDisk *disk, const Stored__SnapshotRef *snapshot)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__DiskNote *note = load(disk->folder, arena);
    note->snapshot = (Stored__SnapshotRef *)snapshot;
    note->dirty.len = 0;
    g_autoptr(GError) ignored = NULL;
    save(disk->folder, note, &ignored);
}
