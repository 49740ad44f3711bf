#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>
#include <utime.h>

#include "common/bundle/bundle.h"
#include "common/testing/testing.h"

/* An entry is "PATH" for a file, "PATH>TARGET" for a link, "PATH=TARGET" for a hard link, "PATH|" for a FIFO.
 */
static Binary archive_of(const char *description)
{
    Binary output = { .data = arena_alloc(testing_arena(), 1 << 16) };
    struct archive *writer = archive_write_new();
    archive_write_set_format_pax(writer);
    archive_write_open_memory(writer, output.data, 1 << 16, &output.len);
    g_auto(GStrv) items = g_strsplit(description, " ", 0);
    for (char **item = items; *item; item++) {
        struct archive_entry *entry = archive_entry_new();
        char *mark = *item + strcspn(*item, ">=|");
        archive_entry_set_mode(entry, *mark == '>' ? AE_IFLNK : *mark == '|' ? AE_IFIFO : AE_IFREG);
        if (*mark == '>')
            archive_entry_copy_symlink(entry, mark + 1);
        if (*mark == '=')
            archive_entry_copy_hardlink(entry, mark + 1);
        *mark = '\0';
        archive_entry_copy_pathname(entry, *item);
        archive_write_header(writer, entry);
        archive_entry_free(entry);
    }
    archive_write_free(writer);
    return output;
}

static void test_folder_survives_packing_whatever_its_times(void **state)
{
    assert_int_equal(chmod(testing_file("in/bin/run é", "#!/bin/sh"), 0700), 0);
    assert_int_equal(symlink("../bin/run é", testing_path("in/bin/link")), 0);
    g_autoptr(GBytes) first = bundle_pack(testing_path("in"), unexpected_error());
    assert_int_equal(utime(testing_path("in/bin/run é"), &(struct utimbuf){ 1, 1 }), 0);
    g_autoptr(GBytes) second = bundle_pack(testing_path("in/"), unexpected_error());
    assert_true(g_bytes_equal(first, second));

    assert_ok(folder_make(testing_path("out"), 0700, &error));
    assert_ok(bundle_unpack(binary_from_bytes(first), testing_path("out"), &error));
    g_autofree char *content = file_read_text(testing_path("out/bin/link"), unexpected_error());
    assert_string_equal(content, "#!/bin/sh");
    assert_true(g_file_test(testing_path("out/bin/link"), G_FILE_TEST_IS_EXECUTABLE));
}

static void test_nothing_leads_out_of_a_bundle(void **state)
{
    assert_ok(bundle_check(archive_of("./a/b a/c>../a/b d=a/b e>."), &error));
    const char *cases[][2] = {
        { "../x", "has \"..\"" },         { "/x", "is absolute" },      { "a>/etc", "lead out" },
        { "a/b>../..", "lead out" },      { "a>. b>a/..", "lead out" }, { "a>. a/b>..", "in its way" },
        { "a a", "in its way" },          { "a=../x", "hard link" },    { "a/b>.. c=a/b", "hard link" },
        { "a|", "not a file, a folder" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fails(bundle_check(archive_of(cases[i][0]), &error), ERR_INVALID, cases[i][1]);
    assert_fails(bundle_check(binary_from_string("plain text"), &error), ERR_INVALID, "not a plain tar");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_folder_survives_packing_whatever_its_times),
        cmocka_unit_test(test_nothing_leads_out_of_a_bundle),
    };
    testing_main(tests);
}
