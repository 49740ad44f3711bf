/* Copies files between this machine and a runner. */
#pragma once
#include "cli/shell/client.h"

/* A parsed NAME:PATH operand. `path` points into the operand. */
typedef struct {
    char *name, *path;
} Place;

#define USER_OPTION                                                                                          \
    {                                                                                                        \
        "user", "USER[:GROUP]", "Act as this user in the runner", 'u'                                        \
    }

/* Parses NAME:PATH. An empty path means the workspace. */
gboolean place_parse(Cli *cli, char *operand, Place *place, GError **error);

gboolean copy(Cli *cli, GError **error);
/* Runs `torpor file read`. */
gboolean copy_to_stdout(Cli *cli, GError **error);
gboolean copy_from_stdin(Cli *cli, GError **error);
