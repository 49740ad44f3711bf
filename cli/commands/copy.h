/* Files between this machine and a runner. */
#pragma once
#include "cli/shell/client.h"

/* NAME:PATH. The path borrows from the operand. */
typedef struct {
    char *name, *path;
} Place;

#define USER_OPTION                                                                                          \
    {                                                                                                        \
        "user", "USER[:GROUP]", "Act as this user in the runner", 'u'                                        \
    }

/* An empty path is the workspace. */
gboolean place_parse(Cli *cli, char *operand, Place *place, GError **error);

gboolean copy(Cli *cli, GError **error);
/* One file, to stdout or from stdin. */
gboolean copy_to_stdout(Cli *cli, GError **error);
gboolean copy_from_stdin(Cli *cli, GError **error);
