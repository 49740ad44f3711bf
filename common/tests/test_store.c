#include <unistd.h>

#include "common/store/object.h"
#include "common/testing/testing.h"

static int open_store(void **state)
{
    Vault *vault = *state = g_new0(Vault, 1);
    assert_ok(tree_remove(testing_path("store"), &error) && folder_make(testing_path("store"), 0700, &error));
    assert_ok(vault->store =
                  store_open(arena_printf(testing_arena(), "file://%s", testing_path("store")), &error));
    vault->tenant = "acme";
    key_generate(&vault->key);
    return 0;
}

static int close_store(void **state)
{
    store_free(((Vault *)*state)->store);
    g_free(*state);
    return 0;
}

static void assert_holds(GBytes *taken, const char *expected)
{
    assert_non_null(taken);
    assert_int_equal(g_bytes_get_size(taken), strlen(expected));
    assert_memory_equal(g_bytes_get_data(taken, NULL), expected, strlen(expected));
    g_bytes_unref(taken);
}

static void test_object_is_read_whole_or_by_range(void **state)
{
    Store *store = ((Vault *)*state)->store;
    assert_ok(store_put(store, "a/b", binary_from_string("0123456789"), &error));
    assert_holds(store_get(store, "a/b", 10, NULL), "0123456789");
    assert_holds(store_get_range(store, "a/b", 7, 3, NULL), "789");
    assert_fails(store_get(store, "a/b", 9, &error), ERR_DAMAGED, "wrong length");
    assert_fails(store_get_range(store, "a/b", 8, 3, &error), ERR_DAMAGED, "wrong length");
    assert_fails(store_get(store, "a/c", 10, &error), ERR_NOT_FOUND, "a/c");
    assert_fails(store_put(store, "a/../../x", binary_from_string(""), &error), ERR_INVALID,
                 "not a valid key");
}

static void test_deleting_a_prefix_spares_its_neighbours(void **state)
{
    Store *store = ((Vault *)*state)->store;
    const char *keys[] = { "t/a/1", "t/a/deep/2", "t/ab/3" };
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        assert_ok(store_put(store, keys[i], binary_from_string("x"), &error));
    g_autoptr(GArray) folders = store_list_folders(store, "t/", NULL);
    assert_int_equal(folders->len, 2);
    g_autoptr(GArray) doomed = store_list(store, "t/a/", NULL);
    assert_ok(store_delete_items(store, doomed, &error) && store_delete_items(store, doomed, &error));
    g_autoptr(GArray) left = store_list(store, "t/", NULL);
    assert_int_equal(left->len, 1);
    assert_string_equal(g_array_index(left, StoreItem, 0).key, "t/ab/3");
}

static void test_missing_folder_is_an_outage_not_a_loss(void **state)
{
    Store *store = ((Vault *)*state)->store;
    assert_ok(tree_remove(testing_path("store"), &error));
    assert_fails(store_get(store, "a", 1, &error), ERR_UNAVAILABLE, "is missing");
    assert_fails(store_put(store, "a", binary_from_string("x"), &error), ERR_UNAVAILABLE, "is missing");
    assert_fails(store_open("s4://bucket", &error), ERR_INVALID, "s4://bucket");
}

static void test_any_changed_byte_of_an_object_is_noticed(void **state)
{
    const Vault *vault = *state;
    assert_ok(object_put(vault, "blob", "o", binary_from_string("a secret"), &error));
    assert_holds(object_get(vault, "blob", "o", 100, NULL), "a secret");
    g_autoptr(GBytes) stored = store_get(vault->store, "o", 1000, NULL);
    Binary raw = binary_from_bytes(stored);
    assert_null(memmem(raw.data, raw.len, "secret", 6));
    for (size_t i = 0; i < raw.len; i++) {
        raw.data[i] ^= 1;
        assert_ok(store_put(vault->store, "o", raw, &error));
        assert_fails(object_get(vault, "blob", "o", 100, &error), ERR_DAMAGED, "damaged");
        raw.data[i] ^= 1;
    }
}

static void test_object_opens_only_under_its_own_name_and_key(void **state)
{
    Vault other = *(Vault *)*state;
    assert_ok(object_put(&other, "blob", "o", binary_from_string("x"), &error));
    assert_int_equal(link(testing_path("store/o"), testing_path("store/p")), 0);
    assert_fails(object_get(&other, "blob", "p", 100, &error), ERR_DAMAGED, "fails authentication");
    other.key.secret[0] ^= 1;
    assert_fails(object_get(&other, "blob", "o", 100, &error), ERR_DAMAGED, "fails authentication");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_object_is_read_whole_or_by_range, open_store, close_store),
        cmocka_unit_test_setup_teardown(test_deleting_a_prefix_spares_its_neighbours, open_store,
                                        close_store),
        cmocka_unit_test_setup_teardown(test_missing_folder_is_an_outage_not_a_loss, open_store, close_store),
        cmocka_unit_test_setup_teardown(test_any_changed_byte_of_an_object_is_noticed, open_store,
                                        close_store),
        cmocka_unit_test_setup_teardown(test_object_opens_only_under_its_own_name_and_key, open_store,
                                        close_store),
    };
    testing_main(tests);
}
