/* The files of a host that is being set up. */
#pragma once
#include <sys/types.h>

#include "cli/shell/command.h"

#define SYSTEM_STATE_DIR "/var/lib/torpor"
/* etcd and the scheduler run as this user. */
#define SYSTEM_USER "torpor"

gboolean path_exists(const char *path);
/* Writes a file that only its owner can read, and frees `taken`. */
gboolean write_text(const char *path, char *taken, GError **error);
gboolean copy_file(const char *from, const char *to, GError **error);
/* Lets the system user's group read a file or a folder. Does nothing unless that user exists and this
 * process is root. */
gboolean share_with_daemons(const char *path, GError **error);
/* Makes a folder, and gives it to the system user if that user exists and this process is root. An
 * existing folder is left alone. */
gboolean make_daemon_folder(const char *path, GError **error);

/* Returns the value of an option, or else `usual`, as an absolute path. */
char *path_option(const Cli *cli, const char *name, const char *usual, GError **error);
