#include "cli/commands/regions.h"

#include "cli/shell/output.h"

static const Api__ListRegionsResponse *fetch(Cli *cli, GError **error)
{
    return client_call(cli, "ListRegions", &(Api__ListRegionsRequest)API__LIST_REGIONS_REQUEST__INIT, error);
}

void regions_name_silent(const char *name)
{
    output_notice("region %s has not answered, and is left out", name);
}

char **regions_to_read(Cli *cli, GError **error)
{
    const Api__ListRegionsResponse *all = *cli_option(cli, "region") ? NULL : fetch(cli, error);
    if (*error)
        return NULL;
    char **names = arena_array(cli->arena, char *, (all ? all->n_regions : 1) + 1), **next = names;
    if (!all || all->n_regions == 1) {
        *names = cli_option(cli, "region");
        return client_connect(cli, error) ? names : NULL;
    }
    for (size_t i = 0; i < all->n_regions; i++) {
        if (*all->regions[i]->problem)
            regions_name_silent(all->regions[i]->name);
        else
            *next++ = all->regions[i]->name;
    }
    return names;
}

gboolean regions_list(Cli *cli, GError **error)
{
    const Api__ListRegionsResponse *all = fetch(cli, error);
    g_autoptr(Table) table = table_new(cli, "name state allowed problem");
    for (size_t i = 0; all && i < all->n_regions; i++) {
        const Api__Region *region = all->regions[i];
        table_add(table, json_pack("{ss ss sb ss}", "name", region->name, "state",
                                   region->is_local   ? "local"
                                   : *region->problem ? "unreachable"
                                                      : "ready",
                                   "allowed", !region->is_closed, "problem", region->problem));
    }
    return all && table_print(table);
}
