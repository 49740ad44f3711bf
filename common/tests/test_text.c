#include "common/base/text.h"
#include "common/testing/testing.h"
#include "proto/limits.h"
#include "torpor/stored/v1/records.pb-c.h"

static void test_names_are_safe_in_keys_and_paths(void **state)
{
    assert_ok(name_check("runner", "Coder-4.a_b", &error));
    g_autofree char *too_long = g_strnfill(NAME_MAX_LENGTH + 1, 'a');
    const char *bad[] = { "..", "-x", "a/b", "a b", "a\n", "é", too_long };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_fails(name_check("runner", bad[i], &error), ERR_INVALID, "not a valid runner name");
    assert_fails(name_check("runner", "", &error), ERR_INVALID, "the runner name is missing");
    assert_ok(name_check("runner", too_long + 1, &error));
}

static void test_sizes_read_as_people_write_them(void **state)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = { { "4G", 4 * GIB }, { "4GiB", 4 * GIB }, { "4 gi", 4 * GIB },
                  { "4GB", 4e9 },    { "1.5K", 1536 },    { "17", 17 } };
    uint64_t bytes = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_ok(size_parse(cases[i].text, &bytes, &error));
        assert_int_equal(bytes, cases[i].bytes);
        g_autofree char *text = size_format(bytes);
        assert_ok(size_parse(text, &bytes, &error));
        assert_int_equal(bytes, cases[i].bytes);
    }
    const char *bad[] = { "", "G", "-1G", "4X", "1.2.3", "1e400", "99999999999T", "4G 1" };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_fails(size_parse(bad[i], &bytes, &error), ERR_INVALID, "not a size");
}

static void test_durations_add_up(void **state)
{
    uint64_t ms = 0;
    assert_ok(duration_parse("1h30m250ms", &ms, &error));
    assert_int_equal(ms, 5400250);
    assert_fails(duration_parse("soon", &ms, &error), ERR_INVALID, "not a duration");
}

static void test_a_duration_that_reads_two_ways_is_refused(void **state)
{
    uint64_t ms = 0;
    for (const char *const *text = (const char *[]){ "1M", "6 M", "1d1M", "1h30", "1m30", "1 30m", NULL };
         *text; text++)
        assert_fails(duration_parse(*text, &ms, &error), ERR_INVALID, "ambiguous");
    for (const char *const *text = (const char *[]){ "1m", "60", "60S", "60000MS", NULL }; *text; text++) {
        assert_ok(duration_parse(*text, &ms, &error));
        assert_int_equal(ms, 60000);
    }
    int64_t time_us = 0;
    assert_fails(time_parse("1M", G_MAXINT32, &time_us, &error), ERR_INVALID, "not a time");
}

static void test_printable_text_cannot_drive_a_terminal(void **state)
{
    const char text[] = "é\x1b[2J\n\xff\0z";
    g_autofree char *shown = text_printable(text, sizeof text - 1);
    assert_string_equal(shown, "é\\x1b[2J\\n\\xff\\x00z");
}

static void test_string_with_a_nul_is_refused_not_cut(void **state)
{
    const MessageType *type = &api__get_runner_request__descriptor;
    assert_ok(message_decode(testing_arena(), type, "\x0a\x03xyz", 5, &error));
    assert_fails(message_decode(testing_arena(), type, "\x0a\x03x\0z", 5, &error), ERR_INVALID, "no NUL");
    assert_fails(message_decode(testing_arena(), type, "\x0a\x01\xff", 3, &error), ERR_INVALID, "UTF-8");
}

static void test_record_of_a_newer_release_is_refused(void **state)
{
    const MessageType *type = &stored__runner__descriptor;
    assert_ok(record_decode(testing_arena(), type, "\x08\x01", 2, &error));
    assert_fails(record_decode(testing_arena(), type, "\x08\x7f", 2, &error), ERR_PRECONDITION, "upgrade");
    assert_fails(record_decode(testing_arena(), type, "", 0, &error), ERR_DAMAGED, "damaged");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_are_safe_in_keys_and_paths),
        cmocka_unit_test(test_sizes_read_as_people_write_them),
        cmocka_unit_test(test_durations_add_up),
        cmocka_unit_test(test_a_duration_that_reads_two_ways_is_refused),
        cmocka_unit_test(test_printable_text_cannot_drive_a_terminal),
        cmocka_unit_test(test_string_with_a_nul_is_refused_not_cut),
        cmocka_unit_test(test_record_of_a_newer_release_is_refused),
    };
    testing_main(tests);
}
