#include "common/testing/testing.h"

static void test_a_reason_survives_a_prefix_a_copy_and_a_new_code(void **state)
{
    g_autoptr(GError) cause = NULL, copy = NULL;
    error_set(&cause, ERR_EXHAUSTED, "full");
    assert_null(error_reason(cause));
    error_set_reason(&cause, REASON_ETCD_FULL);
    g_prefix_error(&cause, "write: ");
    g_propagate_prefixed_error(&copy, g_error_copy(cause), "create: ");
    error_recode(&copy, ERR_UNAVAILABLE);
    assert_true(error_is(copy, ERR_UNAVAILABLE) && error_has_reason(copy, REASON_ETCD_FULL));
    assert_false(error_has_reason(copy, REASON_RATE_LIMITED));
    assert_string_equal(copy->message, "create: write: full");
}

static void test_an_error_of_another_library_can_get_a_reason(void **state)
{
    g_autoptr(GError) cause = g_error_new_literal(G_FILE_ERROR, G_FILE_ERROR_NOSPC, "no space");
    assert_null(error_reason(cause));
    error_set_reason(&cause, REASON_ETCD_FULL);
    assert_true(error_is(cause, ERR_INTERNAL) && error_has_reason(cause, REASON_ETCD_FULL));
    assert_string_equal(cause->message, "no space");
}

static void test_a_malformed_reason_from_a_peer_is_dropped(void **state)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *too_long = g_strnfill(LIMIT_ERROR_REASON_BYTES + 1, 'a');
    const char *malformed[] = { "", "two words", "line\n", too_long };
    error_set(&cause, ERR_INVALID, "refused");
    for (size_t i = 0; i < G_N_ELEMENTS(malformed); i++) {
        error_set_reason(&cause, malformed[i]);
        assert_null(error_reason(cause));
    }
    error_set_reason(&cause, too_long + 1);
    assert_string_equal(error_reason(cause), too_long + 1);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_reason_survives_a_prefix_a_copy_and_a_new_code),
        cmocka_unit_test(test_an_error_of_another_library_can_get_a_reason),
        cmocka_unit_test(test_a_malformed_reason_from_a_peer_is_dropped),
    };
    testing_main(tests);
}
