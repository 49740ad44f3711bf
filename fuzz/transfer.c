/* The receiver of a file transfer: nothing outside its destination changes. Each line of an input is an
 * entry, "KIND PATH TARGET" with a digit for the kind, or else data.
 *
 * Even a receiver with a fault cannot leave the temporary folder: the destination lies deeper in that than
 * all of an input's ".." can climb, and an absolute path is taken to start beside the destination. */
#include "common/transfer/transfer.h"

#include <fcntl.h>

#include "common/base/file.h"
#include "fuzz/fuzz.h"

#define LIMIT_LINES 12
#define LIMIT_CLIMBS 2
#define DEPTH (LIMIT_LINES * LIMIT_CLIMBS)

/* A chain of nested folders, and last a file that lies beside the destination. */
static struct {
    char *path;
    struct stat status;
} outside[DEPTH + 1];
static char *destination;

static void remove_outside(void)
{
    g_autoptr(GError) ignored = NULL;
    tree_remove(outside[0].path, &ignored);
}

static void make_outside(void)
{
    g_autoptr(GError) error = NULL;
    outside[0].path = g_dir_make_tmp("torpor-fuzz-XXXXXX", &error);
    g_assert_no_error(error);
    atexit(remove_outside);
    for (int i = 1; i <= DEPTH; i++)
        outside[i].path = g_build_filename(outside[i - 1].path, i < DEPTH ? "d" : "file", NULL);
    destination = g_build_filename(outside[DEPTH - 1].path, "destination", NULL);
    if (folder_make(destination, 0700, &error))
        file_replace(outside[DEPTH].path, "kept", strlen("kept"), &error);
    g_assert_no_error(error);
    /* The times are set far in the past, so that any write shows, however coarse the clock is. */
    for (int i = 0; i <= DEPTH; i++) {
        g_assert_no_errno(utimensat(AT_FDCWD, outside[i].path, (struct timespec[2]){ 0 }, 0));
        g_assert_no_errno(lstat(outside[i].path, &outside[i].status));
    }
}

static void check_outside(void)
{
    for (int i = 0; i <= DEPTH; i++) {
        struct stat now, before = outside[i].status;
        g_assert_no_errno(lstat(outside[i].path, &now));
        g_assert(now.st_ino == before.st_ino && now.st_mode == before.st_mode &&
                 now.st_nlink == before.st_nlink && now.st_mtime == before.st_mtime);
    }
}

static void empty_destination(void)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) names = folder_list(destination, &error);
    for (char **name = names; !error && *name; name++) {
        g_autofree char *path = g_build_filename(destination, *name, NULL);
        tree_remove(path, &error);
    }
    g_assert_no_error(error);
}

static char *confine(const char *path)
{
    return g_strconcat(*path == '/' ? outside[DEPTH - 1].path : "", path, NULL);
}

static gboolean take_line(Receiver *receiver, const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 3);
    if (!g_ascii_isdigit(*line) || g_strv_length(words) < 2)
        return receiver_take_data(receiver, line, strlen(line));
    g_autofree char *path = confine(words[1]), *target = confine(words[2] ? words[2] : "");
    return receiver_take_entry(receiver, &(FileEntry){ .path = path,
                                                       .target = target,
                                                       .kind = g_ascii_digit_value(*line),
                                                       .mode = 0750,
                                                       .modify_time_ns = G_MAXINT32 });
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1), between_climbs = g_strsplit(text, "..", -1);
    if (g_strv_length(lines) > LIMIT_LINES || g_strv_length(between_climbs) > LIMIT_CLIMBS + 1)
        return 0;
    if (!destination)
        make_outside();
    Fault fault = { 0 };
    Receiver *receiver = receiver_new(destination, "", ACCESSPERMS, &fault);
    g_assert(receiver);
    gboolean ok = TRUE;
    for (char **line = lines; ok && *line; line++)
        ok = take_line(receiver, *line);
    ok = ok && receiver_finish(receiver);
    receiver_free(receiver);
    g_assert(ok == !fault.cause);
    check_outside();
    empty_destination();
    return 0;
}
