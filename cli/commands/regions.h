/* For commands that can be about other regions. */
#pragma once
#include "cli/shell/client.h"

/* For a command that acts in one region. */
#define REGION_OPTION                                                                                        \
    {                                                                                                        \
        "region", "REGION", "In this region, and not the scheduler's own", .find_default = regions_find_home \
    }
/* For a command that reads all regions. */
#define REGIONS_OPTION                                                                                       \
    { "region", "REGION", "Only in this region" },                                                           \
    {                                                                                                        \
        "partial", NULL, "Leave out regions that do not answer, and succeed"                                 \
    }

/* The region of the first scheduler that answers. A command names it in every call, so that a call which is
 * repeated at another region's scheduler does not act there. The name is empty if the config has one
 * endpoint, or if the tenant is confined to other regions. */
char *regions_find_home(Cli *cli, GError **error);

/* The region of --region, or else all. Where there is only one, its name is empty. The list ends with NULL.
 */
char **regions_to_read(Cli *cli, GError **error);
/* Like regions_to_read(), but without the regions that the tenant is not allowed in. */
char **regions_open_to_tenant(Cli *cli, GError **error);
/* Fails because the region has not answered. With --partial it only says so on stderr. */
gboolean regions_leave_out(const Cli *cli, const char *name, GError **error);
/* The command. */
gboolean regions_list(Cli *cli, GError **error);
