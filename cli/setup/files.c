#include "cli/setup/files.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "proto/limits.h"

gboolean path_exists(const char *path)
{
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

gboolean write_text(const char *path, char *taken, GError **error)
{
    g_autofree char *text = taken;
    return file_replace(path, text, strlen(text), error);
}

gboolean copy_file(const char *from, const char *to, GError **error)
{
    g_autoptr(GBytes) data = file_read(from, MIB, error);
    return data && file_replace(to, g_bytes_get_data(data, NULL), g_bytes_get_size(data), error);
}

static const struct passwd *system_user(void)
{
    return geteuid() == 0 ? getpwnam(SYSTEM_USER) : NULL;
}

gboolean share_with_daemons(const char *path, GError **error)
{
    const struct passwd *user = system_user();
    mode_t mode = g_file_test(path, G_FILE_TEST_IS_DIR) ? 0750 : 0640;
    return !user || (chown(path, 0, user->pw_gid) == 0 && chmod(path, mode) == 0) ||
           fail_errno(error, "give %s to the group of " SYSTEM_USER, path);
}

gboolean make_daemon_folder(const char *path, GError **error)
{
    if (path_exists(path))
        return TRUE;
    g_autofree char *parent = g_path_get_dirname(path);
    const struct passwd *user = system_user();
    return folder_make(parent, 0755, error) && folder_make(path, 0700, error) &&
           (!user || chown(path, user->pw_uid, user->pw_gid) == 0 ||
            fail_errno(error, "give %s to " SYSTEM_USER, path));
}

char *path_option(const Cli *cli, const char *name, const char *usual, GError **error)
{
    const char *given = cli_option(cli, name);
    char *path = arena_take(cli->arena, g_canonicalize_filename(*given ? given : usual, NULL));
    if (g_utf8_validate(path, -1, NULL))
        return path;
    error_set(error, ERR_INVALID, "--%s: the path is not UTF-8", name);
    return NULL;
}
