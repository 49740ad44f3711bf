/* What every kind of store must do. It runs on a folder, or on the empty store $TORPOR_TEST_STORE. */
#include "common/loop/sync.h"
#include "common/store/store.h"
#include "common/testing/testing.h"
#include "proto/limits.h"

/* More than S3 lists at once. */
#define MANY 1050

static Store *store;

static int open_store(void **state)
{
    const char *url = g_getenv("TORPOR_TEST_STORE");
    assert_ok(folder_make(testing_path("store"), 0700, &error));
    assert_ok(store = store_open(url ? url : testing_path("store"), &error));
    return 0;
}

static int close_store(void **state)
{
    store_free(store);
    return 0;
}

static void put(const char *key, const char *text)
{
    assert_ok(store_put(store, key, binary_from_string(text), &error));
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const StoreItem *)a)->key, ((const StoreItem *)b)->key);
}

/* Takes the list. */
static void assert_lists(GArray *taken, const char *expected)
{
    assert_non_null(taken);
    g_autoptr(GArray) items = taken;
    g_autoptr(GString) text = g_string_new(NULL);
    g_array_sort(items, compare_items);
    for (guint i = 0; i < items->len; i++) {
        const StoreItem *item = &g_array_index(items, StoreItem, i);
        g_string_append_printf(text, "%s%s=%" G_GUINT64_FORMAT, i ? " " : "", item->key, item->size_bytes);
    }
    assert_string_equal(text->str, expected);
}

static void test_object_is_read_whole_or_by_range(void **state)
{
    put("a/b", "0123456789");
    put("a/empty", "");
    assert_bytes(store_get(store, "a/b", 10, unexpected_error()), "0123456789");
    assert_bytes(store_get(store, "a/empty", 10, unexpected_error()), "");
    assert_bytes(store_get_range(store, "a/b", 7, 3, unexpected_error()), "789");
    assert_fails(store_get(store, "a/b", 9, &error), ERR_DAMAGED, "wrong length");
    assert_fails(store_get_range(store, "a/b", 8, 3, &error), ERR_DAMAGED, "wrong length");
    assert_fails(store_get_range(store, "a/b", 20, 3, &error), ERR_DAMAGED, "wrong length");
    assert_fails(store_get(store, "a/c", 10, &error), ERR_NOT_FOUND, "a/c");
    assert_fails(store_get_range(store, "a/c", 0, 1, &error), ERR_NOT_FOUND, "a/c");
    assert_fails(store_put(store, "a/../../x", binary_from_string(""), &error), ERR_INVALID,
                 "not a valid key");
}

static void test_a_large_object_comes_back_the_same(void **state)
{
    Binary data = { 17 * MIB, arena_alloc(testing_arena(), 17 * MIB) };
    for (size_t i = 0; i < data.len; i++)
        data.data[i] = i % 251;
    assert_ok(store_put(store, "large/pack", data, &error));
    GBytes *whole, *part;
    assert_ok(whole = store_get(store, "large/pack", data.len, &error));
    assert_ok(part = store_get_range(store, "large/pack", 5 * MIB + 1, 2 * MIB, &error));
    assert_true(g_bytes_get_size(whole) == data.len &&
                !memcmp(g_bytes_get_data(whole, NULL), data.data, data.len));
    assert_int_equal(memcmp(g_bytes_get_data(part, NULL), data.data + 5 * MIB + 1, 2 * MIB), 0);
    g_bytes_unref(whole);
    g_bytes_unref(part);
    assert_fails(store_get(store, "large/pack", MIB, &error), ERR_DAMAGED, "wrong length");
}

static void test_deleting_a_prefix_spares_its_neighbours(void **state)
{
    put("t/a/1", "x");
    put("t/a/deep/2", "xx");
    put("t/ab/3", "xxx");
    put("t/top", "");
    assert_lists(store_list_folders(store, "t/", unexpected_error()), "t/a/=0 t/ab/=0");
    assert_lists(store_list(store, "t/a/", unexpected_error()), "t/a/1=1 t/a/deep/2=2");
    g_autoptr(GArray) doomed = store_list(store, "t/a/", unexpected_error());
    assert_ok(store_delete_items(store, doomed, &error) && store_delete_items(store, doomed, &error));
    assert_lists(store_list(store, "t/", unexpected_error()), "t/ab/3=3 t/top=0");
    assert_lists(store_list_folders(store, "t/", unexpected_error()), "t/ab/=0");
    assert_lists(store_list(store, "nothing/", unexpected_error()), "");
}

static gboolean put_numbered(void *unused, size_t index, GError **error)
{
    g_autofree char *key = g_strdup_printf("many/%zu", index);
    return store_put(store, key, binary_from_string("x"), error);
}

static void test_a_long_listing_is_whole(void **state)
{
    assert_ok(parallel_for(MANY, 32, put_numbered, NULL, &error));
    g_autoptr(GArray) items = store_list(store, "many/", unexpected_error());
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < items->len; i++)
        assert_true(g_hash_table_add(keys, g_array_index(items, StoreItem, i).key));
    assert_int_equal(items->len, MANY);
}

int main(int argc, char **argv)
{
    cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_object_is_read_whole_or_by_range, open_store, close_store),
        cmocka_unit_test_setup_teardown(test_a_large_object_comes_back_the_same, open_store, close_store),
        cmocka_unit_test_setup_teardown(test_deleting_a_prefix_spares_its_neighbours, open_store,
                                        close_store),
        cmocka_unit_test_setup_teardown(test_a_long_listing_is_whole, open_store, close_store),
    };
    testing_main(tests);
}
