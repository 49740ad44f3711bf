/* For commands that can be about other regions. */
#pragma once
#include "cli/shell/client.h"

#define REGION_OPTION                                                                                        \
    {                                                                                                        \
        "region", "REGION", "In this region, and not the scheduler's own"                                    \
    }
#define REGIONS_OPTION                                                                                       \
    {                                                                                                        \
        "region", "REGION", "Only in this region"                                                            \
    }

/* The one of --region, or else all that answer; the others are named on stderr. Where there is only one, its
 * name is empty. The list ends with NULL. */
char **regions_to_read(Cli *cli, GError **error);
void regions_name_silent(const char *name);
/* The command. */
gboolean regions_list(Cli *cli, GError **error);
