#include "common/testing/testing.h"

#include <locale.h>

static struct {
    const struct CMUnitTest *tests;
    size_t count;
    int failures;
    Arena *arena;
    char *folder;
} suite;

static void run_suite(void *unused)
{
    suite.failures = _cmocka_run_group_tests("tests", suite.tests, suite.count, NULL, NULL);
}

void testing_run(const struct CMUnitTest *tests, size_t count)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    suite.tests = tests;
    suite.count = count;
    suite.arena = arena_new();
    suite.folder = g_dir_make_tmp("torpor-test-XXXXXX", NULL);
    loop_run(run_suite, NULL);
    unexpected_error();
    g_autoptr(GError) ignored = NULL;
    loop_exit(!tree_remove(suite.folder, &ignored) || suite.failures);
}

GError **unexpected_error(void)
{
    static GError *error;
    g_assert_no_error(error);
    return &error;
}

Arena *testing_arena(void)
{
    return suite.arena;
}

char *testing_path(const char *name)
{
    return arena_printf(suite.arena, "%s/%s", suite.folder, name);
}

char *testing_file(const char *name, const char *content)
{
    char *path = testing_path(name);
    g_autofree char *folder = g_path_get_dirname(path);
    assert_ok(folder_make(folder, 0700, &error) && g_file_set_contents(path, content, -1, &error));
    return path;
}

void testing_check_ok(gboolean result, GError **error, const char *file, int line)
{
    if (result && !*error)
        return;
    print_error("unexpected failure: %s\n", *error ? (*error)->message : "no error is set");
    _fail(file, line);
}

void testing_check_fails(gboolean result, GError **error, ErrorCode code, const char *text, const char *file,
                         int line)
{
    if (!result && error_is(*error, code) && strstr((*error)->message, text)) {
        g_clear_error(error);
        return;
    }
    print_error("expected error %d with \"%s\", got %d: %s\n", code, text,
                *error ? (int)error_code(*error) : 0, *error ? (*error)->message : "none");
    _fail(file, line);
}

void assert_bytes(GBytes *taken, const char *expected)
{
    assert_non_null(taken);
    assert_int_equal(g_bytes_get_size(taken), strlen(expected));
    assert_memory_equal(g_bytes_get_data(taken, NULL), expected, strlen(expected));
    g_bytes_unref(taken);
}

GError **testing_ignored(void)
{
    static GSList *errors; /* They stay reachable, so none counts as a leak. */
    errors = g_slist_prepend(errors, NULL);
    return (GError **)&errors->data;
}
