/* Real disks under the real tracker. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/testing/testing.h"
#include "ebpf/loader/pins.h"
#include "nodeagent/disk/blank.h"
#include "nodeagent/disk/changes.h"
#include "nodeagent/disk/disk.h"
#include "proto/limits.h"
#include "snapshot/disk_file.h"

/* The first file reaches into the bitmap's second entry. */
#define DISK_BYTES (1536 * MIB)
#define LARGE_FILE_BYTES (1200 * MIB)
#define CHUNKS (DISK_BYTES / CHUNK_BYTES)
#define FILES 12

static Stored__SnapshotRef first = STORED__SNAPSHOT_REF__INIT;
static const char *folder;
static Tracker *tracker;
static Disk *disk;
static int root = -1;
static TrackedDisk tracked;
static GRand *dice;

static void attach(void)
{
    assert_ok(disk = disk_attach(folder, tracker, &error));
    assert_ok((root = disk_mount(disk, &error)) >= 0);
    tracked = disk_tracked(disk, folder, tracker);
}

static int detach(void)
{
    g_autoptr(GError) ignored = NULL;
    if (disk)
        disk_thaw(disk, &ignored);
    fd_clear(&root);
    g_clear_pointer(&disk, disk_free);
    g_clear_error(&ignored);
    return disk_open_file(folder, &ignored);
}

static int set_up(void **state)
{
    folder = testing_path("runner");
    first.map = "first";
    dice = g_rand_new_with_seed(7);
    assert_ok(tree_remove(folder, &error) && folder_make(folder, 0700, &error));
    assert_ok(tracker = tracker_load(testing_path(""), &error));
    g_autoptr(GError) ignored = NULL;
    int image = disk_open_file(folder, &ignored);
    assert_ok(blank_copy(testing_path("blanks"), DISK_BYTES, image, &error));
    changes_restart(folder, image, &first);
    close(image);
    attach();
    return 0;
}

static int tear_down(void **state)
{
    close(detach());
    tracker_free(tracker);
    g_rand_free(dice);
    g_autoptr(GError) ignored = NULL;
    return !pins_remove(testing_path(""), &ignored);
}

static void fill(uint8_t *data, size_t length)
{
    guint32 start = g_rand_int(dice);
    for (size_t i = 0; i < length; i++)
        data[i] = (start + i * 31) >> 3;
}

static void act_at_random(void)
{
    int number = g_rand_int_range(dice, 0, FILES);
    const char *name = arena_printf(testing_arena(), "workspace/%d", number);
    auto_fd file = openat(root, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_true(file >= 0);
    off_t offset = 4096L * g_rand_int_range(dice, 0, number ? 512 : LARGE_FILE_BYTES / 4096 - 256);
    size_t length = 4096UL * g_rand_int_range(dice, 1, 64);
    g_autoptr(DiskFileBuffer) data = disk_file_buffer();
    fill(data, length);
    switch (g_rand_int_range(dice, 0, 8)) {
    case 0:
        assert_int_equal(number ? unlinkat(root, name, 0) : fsync(file), 0);
        break;
    case 1:
        assert_int_equal(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, (off_t)length),
                         0);
        break;
    case 2:
        assert_int_equal(fallocate(file, FALLOC_FL_ZERO_RANGE, offset, (off_t)length), 0);
        break;
    case 3:
        assert_int_equal(fallocate(file, 0, offset, (off_t)length), 0);
        uint8_t *mapped = mmap(NULL, length, PROT_WRITE, MAP_SHARED, file, offset);
        assert_ptr_not_equal(mapped, MAP_FAILED);
        fill(mapped, length);
        munmap(mapped, length);
        break;
    case 4:
        assert_true(fcntl(file, F_SETFL, O_DIRECT) == 0 && fd_pwrite_all(file, data, length, offset));
        break;
    default:
        assert_true(fd_pwrite_all(file, data, length - 7, offset + 3));
    }
}

static gboolean note_digest(void *page, uint32_t chunk, const uint8_t *data, GError **error)
{
    ((Digest *)page)[chunk] = digest_of(data, CHUNK_BYTES);
    return TRUE;
}

static Digest *hash_all(void)
{
    Digest *digests = arena_array(testing_arena(), Digest, CHUNKS);
    g_autoptr(GError) ignored = NULL;
    auto_fd image = disk_open_for_reading(disk, &ignored);
    g_clear_error(&ignored);
    g_autofree ChunkSet *data = disk_file_find_data(image, NULL, &(uint64_t){ 0 }, &ignored);
    for (size_t page = 0; page < data->page_count; page++)
        assert_ok(disk_file_scan_page(image, page, &data->pages[page], note_digest,
                                      digests + page * PAGE_CHUNKS, &error));
    return digests;
}

/* Returns the number of chunks that differ. */
static size_t assert_covers(const ChunkSet *marks, const Digest *before, const Digest *after)
{
    size_t changed = 0;
    assert_non_null(marks);
    for (size_t i = 0; i < CHUNKS; i++) {
        if (memcmp(&before[i], &after[i], sizeof(Digest)) != 0) {
            assert_true(page_set_has(&marks->pages[i / PAGE_CHUNKS], i % PAGE_CHUNKS));
            changed++;
        }
    }
    return changed;
}

static const Digest *take(DirtyChunks *taken)
{
    assert_ok(disk_freeze(disk, &error) && changes_take(&tracked, taken, &error));
    const Digest *digests = hash_all();
    assert_ok(disk_thaw(disk, &error));
    return digests;
}

static void test_the_bitmap_has_every_chunk_that_a_full_hash_finds_changed(void **state)
{
    auto_fd large = openat(root, "workspace/0", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(fallocate(large, 0, 0, LARGE_FILE_BYTES), 0);
    fd_clear(&large);
    const Digest *committed = NULL, *last = NULL;
    size_t far_changes = 0;
    for (int round = 0; round < 16; round++) {
        for (int i = 0; i < 40; i++)
            act_at_random();
        gboolean trims = round % 3 == 2, reattaches = round == 9;
        if (trims)
            assert_ok(disk_flush(disk, &error) && disk_trim(disk, &error));
        if (reattaches) {
            close(detach());
            attach();
        }
        g_auto(DirtyChunks) taken = { 0 };
        const Digest *now = take(&taken);
        if (last && !reattaches) {
            size_t changed = assert_covers(taken.since_taken, last, now);
            assert_in_range(chunks_count(taken.since_taken), 10, trims ? CHUNKS : 2 * changed);
            far_changes += memcmp(last + GIB / CHUNK_BYTES, now + GIB / CHUNK_BYTES,
                                  (CHUNKS - GIB / CHUNK_BYTES) * sizeof(Digest)) != 0;
        }
        if (committed)
            assert_covers(taken.since_committed, committed, now);
        last = now;
        if (round % 4 == 0) {
            changes_mark_committed(&tracked, &first);
            committed = now;
        }
    }
    assert_true(far_changes > 0);
}

static gboolean is_unchanged(void)
{
    assert_ok(disk_flush(disk, &error));
    return changes_are_none(&tracked);
}

static void store(void)
{
    g_auto(DirtyChunks) taken = { 0 };
    take(&taken);
    changes_mark_committed(&tracked, &first);
}

static void test_a_freeze_is_no_change_and_a_new_name_is_one(void **state)
{
    store();
    assert_true(is_unchanged());
    assert_int_equal(mkdirat(root, "workspace/new", 0700), 0);
    assert_false(is_unchanged());
    g_auto(DirtyChunks) lost = { 0 };
    take(&lost);
    assert_false(is_unchanged());
    store();
    assert_true(is_unchanged());
}

static void test_a_lost_bitmap_means_unknown_until_the_next_snapshot(void **state)
{
    store();
    tracker_forget(tracker, tracked.device);
    assert_false(is_unchanged());
    g_auto(DirtyChunks) taken = { 0 };
    take(&taken);
    assert_true(!taken.since_committed && !taken.since_taken && taken.is_tracked);
    changes_mark_committed(&tracked, &first);
    assert_true(is_unchanged());
}

static void test_a_copy_is_clean_only_after_its_last_snapshot_and_until_it_is_touched(void **state)
{
    gboolean is_clean = FALSE;
    for (int is_last = 0; is_last < 2; is_last++) {
        store();
        auto_fd image = detach();
        changes_close(tracker, folder, image, is_last ? &first : NULL);
        DiskBaseline like = changes_recall(folder, image, &is_clean, testing_arena());
        assert_true(snapshot_is(like.base, &first) && is_clean == is_last);
        assert_in_range(chunks_count(like.dirty), 1, 8);
        if (is_last) {
            g_usleep(20000); /* Past a tick of the clock that stamps files. */
            assert_true(fd_pwrite_all(image, "x", 1, GIB));
            assert_true(!changes_recall(folder, image, &is_clean, testing_arena()).base && !is_clean);
        }
        fd_clear(&image);
        attach();
    }
    assert_false(is_unchanged());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_the_bitmap_has_every_chunk_that_a_full_hash_finds_changed,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_freeze_is_no_change_and_a_new_name_is_one, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_lost_bitmap_means_unknown_until_the_next_snapshot, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            test_a_copy_is_clean_only_after_its_last_snapshot_and_until_it_is_touched, set_up, tear_down),
    };
    testing_main(tests);
}
