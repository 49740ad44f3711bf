/* What a hostile stream can do to a receiver. */
#include <fcntl.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/testing/testing.h"
#include "common/transfer/transfer.h"

#define STREAMS 1500
#define ENTRIES 12

typedef struct {
    char *top, *inside, *outside, *precious;
} Scene;

static int set_up(void **state)
{
    Scene *scene = *state = g_new(Scene, 1);
    scene->top = g_dir_make_tmp("torpor-transfer-XXXXXX", NULL);
    scene->inside = g_build_filename(scene->top, "inside", NULL);
    scene->outside = g_build_filename(scene->top, "outside", NULL);
    scene->precious = g_build_filename(scene->outside, "a", NULL);
    return mkdir(scene->outside, 0700) || !g_file_set_contents(scene->precious, "kept", -1, NULL);
}

static int tear_down(void **state)
{
    g_autofree Scene *scene = *state;
    g_autofree char *top = scene->top, *inside = scene->inside, *outside = scene->outside,
                    *precious = scene->precious;
    return !tree_remove(top, unexpected_error());
}

/* Returns how many entries were taken. */
static size_t receive(const Scene *scene, const FileEntry *entries, size_t count)
{
    Fault fault;
    size_t taken = 0;
    Receiver *receiver = receiver_new(scene->inside, "", ACCESSPERMS, &fault);
    assert_non_null(receiver);
    while (taken < count && receiver_take_entry(receiver, &entries[taken]) &&
           receiver_take_data(receiver, "new", entries[taken].kind == ENTRY_FILE ? 3 : 0))
        taken++;
    if (taken == count)
        receiver_finish(receiver);
    receiver_free(receiver);
    return taken;
}

static void assert_unchanged(const char *path, const struct stat *before)
{
    struct stat now;
    assert_int_equal(lstat(path, &now), 0);
    assert_memory_equal(&now.st_ctim, &before->st_ctim, sizeof now.st_ctim);
    assert_true(now.st_mode == before->st_mode && now.st_nlink == before->st_nlink &&
                now.st_size == before->st_size);
}

static void test_a_sound_stream_is_taken_and_each_way_out_is_refused(void **state)
{
    const Scene *scene = *state;
    const FileEntry ways_out[] = {
        { "..", "", ENTRY_FOLDER },          { "../escaped", "", ENTRY_FILE },
        { scene->precious, "", ENTRY_FILE }, { "link/a", "", ENTRY_FILE },
        { "link", "", ENTRY_FOLDER },        { "d/../../x", "", ENTRY_FILE },
        { "h", "link/a", ENTRY_HARD_LINK },  { "h", "../outside/a", ENTRY_HARD_LINK },
        { "", "/", ENTRY_SYMLINK },          { "h", scene->precious, ENTRY_HARD_LINK },
    };
    FileEntry stream[] = { { "", "", ENTRY_FOLDER, 0755 },
                           { "link", scene->outside, ENTRY_SYMLINK },
                           { "d", "", ENTRY_FOLDER, 0755 },
                           { "d/f", "", ENTRY_FILE, 0644 },
                           { "h", "d/f", ENTRY_HARD_LINK } };
    assert_int_equal(receive(scene, stream, 5), 5);
    for (size_t i = 0; i < G_N_ELEMENTS(ways_out); i++) {
        stream[4] = ways_out[i];
        assert_int_equal(receive(scene, stream, 5), 4);
    }
    assert_true(tree_remove(scene->inside, unexpected_error()));
    assert_int_equal(
        receive(scene, &(FileEntry){ .path = "", .target = scene->outside, .kind = ENTRY_SYMLINK }, 1), 0);
}

static void test_no_stream_changes_anything_outside_its_destination(void **state)
{
    const Scene *scene = *state;
    const char *paths[] = { "a",  "b", "a", "b", "a/a", "a/b", "b/a", "a/a/a", "..", "a/..", "../outside/a",
                            "/a", "" };
    const char *targets[] = {
        scene->outside, scene->precious, "../outside", "../outside/a", "..", "a", "b", "a/a", "b/a"
    };
    struct stat folder, file;
    assert_int_equal(lstat(scene->outside, &folder) | lstat(scene->precious, &file), 0);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    size_t taken = 0;
    for (int i = 0; i < STREAMS; i++) {
        FileEntry stream[ENTRIES] = { { "", "", ENTRY_FOLDER, 0755 } };
        for (int k = 1; k < ENTRIES; k++)
            stream[k] = (FileEntry){ .path = paths[g_rand_int_range(random, 0, G_N_ELEMENTS(paths))],
                                     .target = targets[g_rand_int_range(random, 0, G_N_ELEMENTS(targets))],
                                     .kind = g_rand_int_range(random, ENTRY_FILE, ENTRY_SPECIAL),
                                     .mode = 0777,
                                     .modify_time_ns = 1 };
        taken += receive(scene, stream, ENTRIES) - 1;
        assert_unchanged(scene->outside, &folder);
        assert_unchanged(scene->precious, &file);
        if (i % 20 == 0)
            assert_true(tree_remove(scene->inside, unexpected_error()));
    }
    g_auto(GStrv) names = folder_list(scene->top, unexpected_error());
    assert_true(taken > STREAMS / 10 && g_strv_length(names) == 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_sound_stream_is_taken_and_each_way_out_is_refused, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_no_stream_changes_anything_outside_its_destination, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
