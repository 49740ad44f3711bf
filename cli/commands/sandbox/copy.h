/* Copies files between this machine and a runner. */
#pragma once
#include "cli/shell/client.h"

/* A parsed NAME:PATH operand. `path` points into the operand. */
typedef struct {
    char *name, *path;
} RemotePath;

#define USER_OPTION                                                                                          \
    {                                                                                                        \
        "user", "USER[:GROUP]", "Act as this user in the runner", 'u'                                        \
    }

/* Parses NAME:PATH. An empty path means the workspace. */
gboolean remote_path_parse(Cli *cli, char *operand, RemotePath *remote, GError **error);

/* Runs `torpor cp`. */
gboolean copy_command(Cli *cli, GError **error);
/* Runs `torpor file read`. */
gboolean copy_to_stdout(Cli *cli, GError **error);
/* Runs `torpor file write`. */
gboolean copy_from_stdin(Cli *cli, GError **error);
