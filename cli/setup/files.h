/* The files of a host that is being set up. */
#pragma once
#include <sys/types.h>

#include "cli/shell/command.h"

#define SYSTEM_STATE_DIR "/var/lib/torpor"
/* etcd and the scheduler run as this user. */
#define SYSTEM_USER "torpor"

gboolean path_exists(const char *path);
/* Private to its owner. */
gboolean write_text(const char *path, char *taken, GError **error);
gboolean copy_file(const char *from, const char *to, GError **error);
/* Lets the system user's group read a file or a folder, if there is such a user and this is root. */
gboolean share_with_daemons(const char *path, GError **error);
/* Makes a folder that belongs to that user, on the same terms. One that exists is left alone. */
gboolean make_daemon_folder(const char *path, GError **error);

/* The absolute path in an option, or else `usual`. */
char *path_option(const Cli *cli, const char *name, const char *usual, GError **error);
