#include <fcntl.h>
#include <unistd.h>

#include "common/testing/testing.h"
#include "snapshot/map.h"

/* The last page is a partial one. */
#define IMAGE_BYTES (2 * PAGE_SPAN_BYTES + 8 * CHUNK_BYTES)

static Vault vault = { .tenant = "acme" };
static int source, copy;
static GRand *dice;

static int new_image(const char *name)
{
    int image = open(testing_path(name), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_true(image >= 0);
    return image;
}

static int set_up(void **state)
{
    assert_ok(tree_remove(testing_path("store"), &error) && folder_make(testing_path("store"), 0700, &error));
    assert_ok(vault.store = store_open(testing_path("store"), &error));
    key_generate(&vault.key);
    source = new_image("source");
    copy = new_image("copy");
    dice = g_rand_new_with_seed(2024);
    return ftruncate(source, IMAGE_BYTES);
}

static int tear_down(void **state)
{
    store_free(vault.store);
    g_rand_free(dice);
    fd_clear(&source);
    fd_clear(&copy);
    return 0;
}

static void scribble(int image, size_t offset, size_t length)
{
    g_autofree guint32 *data = g_new(guint32, length / 4 + 1);
    for (size_t i = 0; i <= length / 4; i++)
        data[i] = g_rand_int(dice);
    assert_true(fd_pwrite_all(image, data, length, (off_t)offset));
}

static void change_at_random(int image)
{
    size_t offset = g_rand_int_range(dice, 0, IMAGE_BYTES);
    size_t length = g_rand_int_range(dice, 1, 5 * CHUNK_BYTES);
    if (g_rand_int_range(dice, 0, 4))
        scribble(image, offset, MIN(length, IMAGE_BYTES - offset));
    else
        assert_int_equal(fallocate(image, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length * 60),
                         0);
}

static const Stored__SnapshotRef *take(const Stored__SnapshotRef *parent, const char *prefix)
{
    const Stored__SnapshotRef *snapshot;
    assert_ok(snapshot = snapshot_write(&vault, source, parent, prefix, testing_arena(), &error));
    return snapshot;
}

static void assert_restores(const Stored__SnapshotRef *snapshot)
{
    assert_ok(snapshot_restore(&vault, snapshot, copy, &error));
    g_autoptr(GBytes) expected = file_read(testing_path("source"), IMAGE_BYTES, NULL);
    g_autoptr(GBytes) restored = file_read(testing_path("copy"), IMAGE_BYTES, NULL);
    assert_true(g_bytes_equal(expected, restored));
}

static char *only_pack(const char *prefix)
{
    g_autoptr(GArray) list = store_list(vault.store, prefix, NULL);
    const StoreItem *items = &g_array_index(list, StoreItem, 0);
    assert_int_equal(list->len, 2);
    return testing_path(
        arena_printf(testing_arena(), "store/%s", items[g_str_has_suffix(items[1].key, ".pack")].key));
}

static void test_any_history_restores_onto_any_copy(void **state)
{
    const Stored__SnapshotRef *snapshot = NULL;
    for (int round = 0; round < 12; round++) {
        for (int i = 0; i < 8; i++)
            change_at_random(source);
        snapshot = take(snapshot, "d/");
        change_at_random(copy);
        if (round % 4 == 3)
            assert_int_equal(ftruncate(copy, 0), 0);
        assert_restores(snapshot);
    }
}

static void test_only_changed_chunks_are_stored_and_fetched(void **state)
{
    scribble(source, 0, IMAGE_BYTES);
    const Stored__SnapshotRef *first = take(NULL, "d/1/");
    assert_true(first->stored_bytes > IMAGE_BYTES);
    assert_int_equal(take(first, "d/same/")->stored_bytes, 0);
    assert_restores(first);

    for (size_t at = 0; at < IMAGE_BYTES; at += PAGE_SPAN_BYTES)
        scribble(source, at + 100, 1);
    const Stored__SnapshotRef *second = take(first, "d/2/");
    assert_in_range(second->stored_bytes, 3 * CHUNK_BYTES, 4 * CHUNK_BYTES);
    assert_ok(tree_remove(testing_path("store/d/1"), &error));
    assert_restores(second);
}

static void test_damaged_pack_is_named_and_refused(void **state)
{
    scribble(source, 0, 3 * CHUNK_BYTES);
    const Stored__SnapshotRef *snapshot = take(NULL, "d/");
    const char *path = only_pack("d/"), *name = strrchr(path, '/');
    auto_fd pack = open(path, O_RDWR | O_CLOEXEC);
    scribble(pack, 2 * CHUNK_BYTES, 8);
    assert_fails(snapshot_restore(&vault, snapshot, copy, &error), ERR_DAMAGED, name);
    assert_int_equal(ftruncate(pack, CHUNK_BYTES), 0);
    assert_fails(snapshot_restore(&vault, snapshot, copy, &error), ERR_DAMAGED, name);
    assert_int_equal(unlink(path), 0);
    assert_fails(snapshot_restore(&vault, snapshot, copy, &error), ERR_DAMAGED, name);

    assert_restores(take(snapshot, "d/again/"));
}

static void test_another_snapshots_map_is_refused(void **state)
{
    Stored__SnapshotRef swapped = *take(NULL, "d/");
    scribble(source, 0, 1);
    swapped.map = take(NULL, "d/")->map;
    assert_fails(snapshot_restore(&vault, &swapped, copy, &error), ERR_DAMAGED,
                 "not the map that was committed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_any_history_restores_onto_any_copy, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_only_changed_chunks_are_stored_and_fetched, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_damaged_pack_is_named_and_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_another_snapshots_map_is_refused, set_up, tear_down),
    };
    testing_main(tests);
}
