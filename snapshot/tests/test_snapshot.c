#include <fcntl.h>
#include <unistd.h>

#include "common/testing/testing.h"
#include "snapshot/map.h"

/* The last page is a partial one. */
#define DISK_BYTES (2 * PAGE_SPAN_BYTES + 8 * CHUNK_BYTES)

static Vault vault = { .tenant = "acme" };
static int source, copy;
/* The chunks that this file's functions have changed. */
static ChunkSet *source_dirty, *copy_dirty;
static GRand *random_numbers;

static int new_disk_file(const char *name)
{
    int disk_file = open(testing_path(name), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_true(disk_file >= 0);
    return disk_file;
}

static int set_up(void **state)
{
    assert_ok(tree_remove(testing_path("store"), &error) && folder_make(testing_path("store"), 0700, &error));
    assert_ok(vault.store = store_open(testing_path("store"), &error));
    key_generate(&vault.key);
    source = new_disk_file("source");
    copy = new_disk_file("copy");
    source_dirty = chunks_new(DISK_BYTES);
    copy_dirty = chunks_new(DISK_BYTES);
    random_numbers = g_rand_new_with_seed(2024);
    return ftruncate(source, DISK_BYTES);
}

static int tear_down(void **state)
{
    store_free(vault.store);
    g_rand_free(random_numbers);
    g_free(source_dirty);
    g_free(copy_dirty);
    fd_clear(&source);
    fd_clear(&copy);
    return 0;
}

static void mark(int disk_file, size_t offset, size_t length)
{
    ChunkSet *dirty = disk_file == source ? source_dirty : copy_dirty;
    for (size_t i = offset / CHUNK_BYTES; i * CHUNK_BYTES < MIN(offset + length, DISK_BYTES); i++)
        page_set_put(&dirty->pages[i / PAGE_CHUNKS], i % PAGE_CHUNKS, TRUE);
}

static void clear(ChunkSet *set)
{
    memset(set->pages, 0, chunks_bits(set).len);
}

static void punch(int disk_file, size_t offset, size_t length)
{
    mark(disk_file, offset, length);
    assert_int_equal(fallocate(disk_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length), 0);
}

static void write_random(int disk_file, size_t offset, size_t length)
{
    mark(disk_file, offset, length);
    g_autofree guint32 *data = g_new(guint32, length / 4 + 1);
    for (size_t i = 0; i <= length / 4; i++)
        data[i] = g_rand_int(random_numbers);
    assert_true(fd_pwrite_all(disk_file, data, length, (off_t)offset));
}

static void change_at_random(int disk_file)
{
    size_t offset = g_rand_int_range(random_numbers, 0, DISK_BYTES);
    size_t length = g_rand_int_range(random_numbers, 1, 5 * CHUNK_BYTES);
    if (g_rand_int_range(random_numbers, 0, 4))
        write_random(disk_file, offset, MIN(length, DISK_BYTES - offset));
    else
        punch(disk_file, offset, length * 60);
}

static const Stored__SnapshotRef *take_from(DiskBaseline baseline, const char *prefix)
{
    const Stored__SnapshotRef *snapshot;
    assert_ok(snapshot = snapshot_write(&vault, source, baseline, prefix, testing_arena(), &error));
    clear(source_dirty);
    return snapshot;
}

static const Stored__SnapshotRef *take(const Stored__SnapshotRef *parent, const char *prefix)
{
    return take_from((DiskBaseline){ .base = parent }, prefix);
}

static void assert_restores_onto(const Stored__SnapshotRef *snapshot, const Stored__SnapshotRef *base)
{
    assert_ok(snapshot_restore(&vault, snapshot, copy, (DiskBaseline){ .base = base, .dirty = copy_dirty },
                               &error));
    clear(copy_dirty);
    g_autoptr(GBytes) expected = NULL;
    g_autoptr(GBytes) restored = NULL;
    assert_ok(expected = file_read(testing_path("source"), DISK_BYTES, &error));
    assert_ok(restored = file_read(testing_path("copy"), DISK_BYTES, &error));
    assert_true(g_bytes_equal(expected, restored));
}

static void assert_restores(const Stored__SnapshotRef *snapshot)
{
    assert_restores_onto(snapshot, NULL);
}

/* Deletes every object that the snapshot does not need, and returns the number that it needs. */
static size_t collect(const Stored__SnapshotRef *snapshot)
{
    g_autoptr(GHashTable) needed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GArray) items = NULL;
    assert_ok(items = store_list(vault.store, "d/", &error));
    assert_ok(snapshot_mark(&vault, snapshot, needed, &error));
    for (guint i = 0; i < items->len; i++)
        if (!g_hash_table_contains(needed, g_array_index(items, StoreItem, i).key))
            assert_ok(store_delete(vault.store, g_array_index(items, StoreItem, i).key, &error));
    return g_hash_table_size(needed);
}

static gboolean verify(const Stored__SnapshotRef *snapshot, GError **error)
{
    g_autoptr(GHashTable) verified =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    uint64_t chunks = 0;
    return snapshot_verify(&vault, snapshot, verified, &chunks, error) &&
           chunks * CHUNK_BYTES == snapshot->data_bytes;
}

static char *only_pack(const char *prefix)
{
    g_autoptr(GArray) list = NULL;
    assert_ok(list = store_list(vault.store, prefix, &error));
    const StoreItem *items = &g_array_index(list, StoreItem, 0);
    assert_int_equal(list->len, 2);
    return testing_path(
        arena_printf(testing_arena(), "store/%s", items[g_str_has_suffix(items[1].key, ".pack")].key));
}

static void test_any_history_restores_onto_any_copy(void **state)
{
    const Stored__SnapshotRef *snapshot = NULL;
    for (int round = 0; round < 24; round++) {
        for (int i = 0; i < 8; i++)
            change_at_random(source);
        const Stored__SnapshotRef *parent = snapshot;
        snapshot =
            take_from((DiskBaseline){ .base = parent, .dirty = round % 3 ? source_dirty : NULL }, "d/");
        if (round % 5 == 4)
            collect(snapshot);
        change_at_random(copy);
        if (round % 4 == 3)
            assert_int_equal(ftruncate(copy, 0), 0);
        assert_restores_onto(snapshot, round % 2 ? NULL : parent);
    }
    assert_ok(verify(snapshot, &error));
}

static void test_only_dirty_chunks_are_read(void **state)
{
    write_random(source, 0, 8 * CHUNK_BYTES);
    const Stored__SnapshotRef *first = take(NULL, "d/");
    assert_restores(first);
    write_random(source, 0, 1);
    assert_true(fd_pwrite_all(source, "unmarked", 8, 5 * CHUNK_BYTES) &&
                fd_pwrite_all(copy, "unmarked", 8, 5 * CHUNK_BYTES));
    const Stored__SnapshotRef *second =
        take_from((DiskBaseline){ .base = first, .dirty = source_dirty }, "d/");
    assert_in_range(second->added_bytes, CHUNK_BYTES, 2 * CHUNK_BYTES - 1);
    assert_restores_onto(second, first);
}

static void test_mostly_dead_packs_are_rewritten(void **state)
{
    write_random(source, 0, DISK_BYTES);
    const Stored__SnapshotRef *full = take(NULL, "d/");
    for (size_t at = 0; at < DISK_BYTES; at += 4 * CHUNK_BYTES)
        punch(source, at, CHUNK_BYTES);
    const Stored__SnapshotRef *most = take_from((DiskBaseline){ .base = full, .dirty = source_dirty }, "d/");
    assert_true(most->stored_bytes > DISK_BYTES && most->added_bytes < CHUNK_BYTES);
    for (size_t at = 0; at < DISK_BYTES; at += 4 * CHUNK_BYTES)
        punch(source, at, 3 * CHUNK_BYTES);
    const Stored__SnapshotRef *rest = take_from((DiskBaseline){ .base = most, .dirty = source_dirty }, "d/");
    assert_in_range(rest->stored_bytes, DISK_BYTES / 4, DISK_BYTES / 3);
    collect(rest);
    assert_restores(rest);
}

static void test_small_packs_do_not_pile_up(void **state)
{
    const Stored__SnapshotRef *snapshot = NULL;
    for (size_t i = 0; i < 120; i++) {
        write_random(source, i * CHUNK_BYTES, 16);
        snapshot = take_from((DiskBaseline){ .base = snapshot, .dirty = source_dirty }, "d/");
    }
    assert_in_range(collect(snapshot), 2, 40);
    assert_restores(snapshot);
}

static void test_only_changed_chunks_are_stored_and_fetched(void **state)
{
    write_random(source, 0, DISK_BYTES);
    const Stored__SnapshotRef *first = take(NULL, "d/1/");
    assert_true(first->added_bytes > DISK_BYTES);
    assert_int_equal(take(first, "d/same/")->added_bytes, 0);
    assert_restores(first);

    for (size_t at = 0; at < DISK_BYTES; at += PAGE_SPAN_BYTES)
        write_random(source, at + 100, 1);
    const Stored__SnapshotRef *second = take(first, "d/2/");
    assert_in_range(second->added_bytes, 3 * CHUNK_BYTES, 4 * CHUNK_BYTES);
    assert_ok(tree_remove(testing_path("store/d/1"), &error));
    assert_restores(second);
}

static void test_damaged_pack_is_named_and_refused(void **state)
{
    write_random(source, 0, 3 * CHUNK_BYTES);
    const Stored__SnapshotRef *snapshot = take(NULL, "d/");
    const char *path = only_pack("d/"), *name = strrchr(path, '/');
    auto_fd pack = open(path, O_RDWR | O_CLOEXEC);
    assert_ok(verify(snapshot, &error));
    assert_true(fd_pwrite_all(pack, "damaged!", 8, 2 * CHUNK_BYTES));
    assert_fails(verify(snapshot, &error), ERR_DAMAGED, name);
    assert_fails(snapshot_restore(&vault, snapshot, copy, (DiskBaseline){ NULL }, &error), ERR_DAMAGED, name);
    assert_int_equal(ftruncate(pack, CHUNK_BYTES), 0);
    assert_fails(snapshot_restore(&vault, snapshot, copy, (DiskBaseline){ NULL }, &error), ERR_DAMAGED, name);
    assert_int_equal(unlink(path), 0);
    write_random(source, 0, 1);
    assert_fails(snapshot_restore(&vault, snapshot, copy, (DiskBaseline){ NULL }, &error), ERR_DAMAGED, name);

    assert_fails(snapshot_write(&vault, source, (DiskBaseline){ .base = snapshot, .dirty = source_dirty },
                                "d/", testing_arena(), &error),
                 ERR_DAMAGED, name);
    assert_restores(take(snapshot, "d/again/"));
}

static void test_another_snapshots_map_is_refused(void **state)
{
    Stored__SnapshotRef swapped = *take(NULL, "d/");
    write_random(source, 0, 1);
    swapped.map = take(NULL, "d/")->map;
    assert_fails(snapshot_restore(&vault, &swapped, copy, (DiskBaseline){ NULL }, &error), ERR_DAMAGED,
                 "not the map that was committed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_any_history_restores_onto_any_copy, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_only_changed_chunks_are_stored_and_fetched, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_only_dirty_chunks_are_read, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_mostly_dead_packs_are_rewritten, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_small_packs_do_not_pile_up, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_damaged_pack_is_named_and_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_another_snapshots_map_is_refused, set_up, tear_down),
    };
    testing_main(tests);
}
