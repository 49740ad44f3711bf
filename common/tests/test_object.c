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
    assert_bytes(object_get(vault, "blob", "o", 100, unexpected_error()), "a secret");
    g_autoptr(GBytes) stored = store_get(vault->store, "o", 1000, unexpected_error());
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
        cmocka_unit_test_setup_teardown(test_missing_folder_is_an_outage_not_a_loss, open_store, close_store),
        cmocka_unit_test_setup_teardown(test_any_changed_byte_of_an_object_is_noticed, open_store,
                                        close_store),
        cmocka_unit_test_setup_teardown(test_object_opens_only_under_its_own_name_and_key, open_store,
                                        close_store),
    };
    testing_main(tests);
}
