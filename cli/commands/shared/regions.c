#include "cli/commands/shared/regions.h"

#include "cli/shell/output.h"

static const Api__ListRegionsResponse *fetch(Cli *cli, GError **error)
{
    return client_call(cli, "ListRegions", &(Api__ListRegionsRequest)API__LIST_REGIONS_REQUEST__INIT, error);
}

char *regions_find_home(Cli *cli, GError **error)
{
    if (!client_connect(cli, error))
        return NULL;
    if (cli->endpoint_count == 1)
        return "";
    Api__ListRegionsRequest request = API__LIST_REGIONS_REQUEST__INIT;
    request.only_local = TRUE;
    const Api__ListRegionsResponse *response = client_call(cli, "ListRegions", &request, error);
    if (!response)
        return NULL;
    return response->n_regions && !response->regions[0]->is_closed ? response->regions[0]->name : "";
}

gboolean regions_leave_out(const Cli *cli, const char *name, GError **error)
{
    if (!cli_flag(cli, "partial"))
        return fail(
            error, ERR_UNAVAILABLE,
            "region %s has not answered; pass --partial to leave it out, or --region to read one region",
            name);
    output_notice("region %s has not answered, and is left out", name);
    return TRUE;
}

static char **choose_regions(Cli *cli, gboolean with_closed, GError **error)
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
        const Api__Region *region = all->regions[i];
        if (region->is_closed && !with_closed)
            continue;
        if (!*region->problem)
            *next++ = region->name;
        else if (!regions_leave_out(cli, region->name, error))
            return NULL;
    }
    return names;
}

char **regions_to_read(Cli *cli, GError **error)
{
    return choose_regions(cli, TRUE, error);
}

char **regions_open_to_tenant(Cli *cli, GError **error)
{
    return choose_regions(cli, FALSE, error);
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
