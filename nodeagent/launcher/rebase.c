/* No process of the sandbox runs, so its files stay as they are found, and no link among them is followed.
 * The volume's mark changes last, so a run that is cut short is repeated. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"

static const char *const homes[] = { "/root", "/home", NULL };
/* Made by a launch, and not by the runner. */
static const char *const mount_points[] = { "/dev", "/opt", SANDBOX_CODE, "/proc",      "/run",
                                            "/sys", "/tmp", "/usr",       "/workspace", NULL };

static struct {
    char text[RESETS_BYTES];
    size_t size, count;
} resets;

static bool is_among(const char *path, const char *const *list)
{
    while (*list && strcmp(*list, path) != 0)
        list++;
    return *list != NULL;
}

static void note(char letter, const char *prefix, const char *path)
{
    size_t room = sizeof resets.text - resets.size;
    size_t length = snprintf(resets.text + resets.size, room, "%c%s%s", letter, prefix, path);
    if (resets.count++ < RESETS_LISTED && length < room)
        resets.size += length + 1;
}

/* A folder is listed only if nothing in it is. */
static void reset_entry(FTSENT *entry, const char *prefix, const char *path)
{
    const struct stat *status = entry->fts_statp;
    if (S_ISCHR(status->st_mode) && !status->st_rdev) /* The overlay's whiteout. */
        note(RESET_DELETED, prefix, path);
    else if (entry->fts_info != FTS_DP || (!entry->fts_number && (*prefix || !is_among(path, mount_points))))
        note(RESET_CHANGED, prefix, path);
    entry->fts_parent->fts_number = true;
    must(remove(entry->fts_accpath), "reset %s%.200s", prefix, path);
}

static void reset_layer(char *layer, const char *prefix)
{
    FTS *walk = fts_open((char *[]){ layer, NULL }, FTS_PHYSICAL, NULL);
    for (FTSENT *entry; walk && (errno = 0, entry = fts_read(walk));) {
        const char *path = entry->fts_path + strlen(layer);
        if (entry->fts_errno)
            errx(EXIT_FAILURE, "reset %s%.200s: %s", prefix, path, strerror(entry->fts_errno));
        if (!*prefix && is_among(path, homes))
            fts_set(walk, entry, entry->fts_info == FTS_D ? FTS_SKIP : 0);
        else if (*path && entry->fts_info != FTS_D)
            reset_entry(entry, prefix, path);
    }
    must(errno ? -1 : fts_close(walk), "reset the changes to the old image");
}

/* A disk that is too full for it still starts. */
static void write_report(void)
{
    unlink(VOLUME_RESETS);
    FILE *file = resets.count ? fopen(VOLUME_RESETS, "we") : NULL;
    if (file) {
        fprintf(file, "%zu%c", resets.count, '\0');
        fwrite(resets.text, 1, resets.size, file);
        fclose(file);
    }
}

void rebase_volume(int volume, const char *digest)
{
    char present[128] = "";
    if (readlinkat(volume, VOLUME_IMAGE, present, sizeof present - 1) < 0 && errno != ENOENT)
        err(EXIT_FAILURE, "read the volume's mark");
    if (strcmp(present, digest) == 0)
        return;
    int stage = open(".", O_PATH | O_CLOEXEC);
    must(fchdir(volume), "enter the volume");
    reset_layer(VOLUME_ROOT_UPPER, "");
    reset_layer(VOLUME_USR_UPPER, "/usr");
    unlink(VOLUME_IMAGE);
    must(*digest ? symlink(digest, VOLUME_IMAGE) : 0, "mark the volume");
    write_report();
    must(fchdir(stage), "leave the volume");
    close(stage);
}
