/* Chooses the regions that a command acts in or reads. */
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

/* Returns the region of the first scheduler that answers. A command names that region in every call, so a
 * call that is retried at another region's scheduler does not act there. The name is empty if the config
 * has one endpoint, or if the tenant is confined to other regions. */
char *regions_find_home(Cli *cli, GError **error);

/* Returns the region in --region, or else all regions, as a list that ends with NULL. If the cluster has
 * only one region, its name is empty. */
char **regions_to_read(Cli *cli, GError **error);
/* Like regions_to_read(), but without the regions that the tenant is not allowed in. */
char **regions_open_to_tenant(Cli *cli, GError **error);
/* Handles a region that has not answered. With --partial it prints a notice on stderr, and otherwise it
 * fails. */
gboolean regions_leave_out(const Cli *cli, const char *name, GError **error);
/* Runs `torpor region list`. */
gboolean regions_list(Cli *cli, GError **error);
